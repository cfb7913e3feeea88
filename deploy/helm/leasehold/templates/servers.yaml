{{- $name := printf "%s-server" (include "leasehold.name" .) }}
{{- $server := .Values.server }}
{{- $tls := .Values.tls }}
{{- $selector := include "leasehold.serverSelector" . }}
{{- $scheme := include "leasehold.scheme" . | upper }}
{{- $url := include "leasehold.replicaUrl" (list . "$(POD_NAME)") -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "leasehold.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ int $server.replicas }}
  # No replica waits for another to start. Updates still go one at a time.
  podManagementPolicy: Parallel
  minReadySeconds: {{ int $server.minReadySeconds }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata: {{- include "leasehold.podMetadata" (list $server $selector) | nindent 6 }}
    spec:
      {{- include "leasehold.pod" (list . $server) | nindent 6 }}
      {{- if not $server.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- $selector | nindent 20 }}
      {{- end }}
      terminationGracePeriodSeconds: {{ add $server.stopDelaySeconds 30 }}
      containers:
        - name: server
          {{- include "leasehold.container" (list . $server) | nindent 10 }}
          args:
            - server
            - --advertise={{ $url }}
            - --admin-token-file=/etc/leasehold/admin/token
            {{- with .Values.blobs.url }}
            - {{ include "leasehold.text" (print "--blobs=" .) }}
            {{- end }}
            {{- if $tls.secret }}
            - --tls-cert=/etc/leasehold/tls/tls.crt
            - --tls-key=/etc/leasehold/tls/tls.key
            {{- end }}
            {{- range $server.extraArgs }}
            - {{ include "leasehold.text" . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: LEASEHOLD_STORE
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.database.secret }}, key: {{ quote .Values.database.key }}}
            - {name: LEASEHOLD_LISTEN, value: "0.0.0.0:7411"}
            - {name: LEASEHOLD_LOG_FORMAT, value: {{ .Values.logFormat }}}
            # These two are for `kubectl exec ... -- leasehold`.
            - {name: LEASEHOLD_SERVER, value: {{ quote $url }}}
            - {name: LEASEHOLD_TOKEN_FILE, value: /etc/leasehold/admin/token}
            {{- if and $tls.secret $tls.caKey }}
            - {name: LEASEHOLD_TLS_CA, value: /etc/leasehold/tls/{{ $tls.caKey }}}
            {{- end }}
            {{- with .Values.blobs.region }}
            - {name: AWS_REGION, value: {{ include "leasehold.text" . }}}
            {{- end }}
            {{- with .Values.blobs.endpoint }}
            - {name: AWS_ENDPOINT_URL, value: {{ include "leasehold.text" . }}}
            {{- end }}
            {{- with $secret := .Values.blobs.secret }}
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}}
            {{- end }}
            {{- end }}
            {{- range $variable, $value := $server.env }}
            - {name: {{ quote $variable }}, value: {{ include "leasehold.text" $value }}}
            {{- end }}
          ports:
            - {name: api, containerPort: 7411}
          # This passes while the database is away, which a restart would not mend.
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          # It takes longer to fail than a takeover lasts.
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
          {{- with int $server.stopDelaySeconds }}
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote . }}]}
          {{- end }}
          volumeMounts:
            - {name: admin-token, mountPath: /etc/leasehold/admin, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $tls.secret }}
            - {name: tls, mountPath: /etc/leasehold/tls, readOnly: true}
            {{- end }}
            {{- range $server.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: admin-token
          secret:
            secretName: {{ quote .Values.adminToken.secret }}
            items: [{key: {{ quote .Values.adminToken.key }}, path: token}]
        - {name: tmp, emptyDir: {}}
        {{- with $tls.secret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range $server.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- if $server.disruptionBudget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "leasehold.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
