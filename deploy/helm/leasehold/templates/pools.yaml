{{- $stem := include "leasehold.name" . }}
{{- $tls := .Values.tls }}
{{- $hasCa := and $tls.secret $tls.caKey }}
{{- /* A worker passes over a replica that has died by itself, long before a Service would. */}}
{{- $servers := list }}
{{- range until (int .Values.server.replicas) }}
{{- $servers = append $servers (include "leasehold.replicaUrl" (list $ (printf "%s-server-%d" $stem .))) }}
{{- end }}

{{- range $key, $changes := .Values.pools }}
{{- $pool := mergeOverwrite (deepCopy $.Values.poolDefaults) (deepCopy $changes) }}
{{- $name := printf "%s-pool-%s" $stem $key }}
{{- $queues := $pool.queues | default (list $key) }}
{{- $drain := sub $pool.terminationGracePeriodSeconds $pool.handBackSeconds }}
{{- $selector := printf "%s\napp.kubernetes.io/component: worker\nleasehold/pool: %q" (include "leasehold.selector" $) $key }}
{{- /* KEDA puts "keda-hpa-" before it, and the result must fit in a label. */}}
{{- if gt (len $name) 54 }}
{{- fail (printf "pools.%s: the name %q has more than 54 characters; shorten the pool's name, or set fullnameOverride" $key $name) }}
{{- end }}
{{- if le $drain 0 }}
{{- fail (printf "pools.%s: terminationGracePeriodSeconds (%d) must be more than handBackSeconds (%d)" $key (int $pool.terminationGracePeriodSeconds) (int $pool.handBackSeconds)) }}
{{- end }}
{{- if and $pool.secrets.tenant (not $pool.secrets.secret) }}
{{- fail (printf "pools.%s: secrets.tenant needs secrets.secret" $key) }}
{{- end }}
{{- if and (eq $pool.token.secret $.Values.adminToken.secret) (eq $pool.token.key $.Values.adminToken.key) }}
{{- fail (printf "pools.%s: tasks can read their worker's token, so give it a `worker` token and not adminToken" $key) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "leasehold.labels" $ | nindent 4 }}
spec:
  {{- if not $pool.autoscaling.enabled }}
  replicas: {{ int $pool.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata: {{- include "leasehold.podMetadata" (list $pool $selector) | nindent 6 }}
    spec:
      {{- include "leasehold.pod" (list $ $pool) | nindent 6 }}
      terminationGracePeriodSeconds: {{ int $pool.terminationGracePeriodSeconds }}
      containers:
        - name: worker
          {{- include "leasehold.container" (list $ $pool) | nindent 10 }}
          args:
            - worker
            - --dir=/var/lib/leasehold/worker
            - --token-file=/etc/leasehold/token/token
            - --slots={{ int $pool.slots }}
            - --drain-timeout={{ $drain }}s
            {{- range $queues }}
            - {{ include "leasehold.text" (print "--queue=" .) }}
            {{- end }}
            {{- range $label, $value := $pool.labels }}
            - {{ include "leasehold.text" (printf "--label=%s=%s" $label $value) }}
            {{- end }}
            {{- range $resource, $amount := $pool.offers }}
            {{- /* As JSON, a million is not 1e+06. */}}
            - {{ include "leasehold.text" (printf "--resource=%s=%s" $resource (toJson $amount | trimAll "\"")) }}
            {{- end }}
            {{- range $kind, $command := $pool.handlers }}
            - {{ include "leasehold.text" (printf "--handler=%s=%s" $kind $command) }}
            {{- end }}
            {{- if $pool.enforceMemory }}
            - --enforce-memory
            {{- end }}
            {{- if $pool.secrets.secret }}
            - --secrets=/etc/leasehold/secrets
            {{- end }}
            {{- with $pool.secrets.tenant }}
            - {{ include "leasehold.text" (print "--secrets-tenant=" .) }}
            {{- end }}
            {{- range $pool.extraArgs }}
            - {{ include "leasehold.text" . }}
            {{- end }}
          env:
            - name: LEASEHOLD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: LEASEHOLD_SERVER, value: {{ join "," $servers | quote }}}
            - {name: LEASEHOLD_LOG_FORMAT, value: {{ $.Values.logFormat }}}
            {{- if $hasCa }}
            - {name: LEASEHOLD_TLS_CA, value: /etc/leasehold/trusted/ca.crt}
            {{- end }}
            {{- range $variable, $value := $pool.env }}
            - {name: {{ quote $variable }}, value: {{ include "leasehold.text" $value }}}
            {{- end }}
          volumeMounts:
            - {name: home, mountPath: /var/lib/leasehold}
            - {name: tmp, mountPath: /tmp}
            - {name: token, mountPath: /etc/leasehold/token, readOnly: true}
            {{- if $hasCa }}
            - {name: trusted, mountPath: /etc/leasehold/trusted, readOnly: true}
            {{- end }}
            {{- if $pool.secrets.secret }}
            - {name: secrets, mountPath: /etc/leasehold/secrets, readOnly: true}
            {{- end }}
            {{- range $pool.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        # It outlives a restart of the container, after which the worker delivers what it had not.
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: token
          secret:
            secretName: {{ quote $pool.token.secret }}
            items: [{key: {{ quote $pool.token.key }}, path: token}]
        {{- if $hasCa }}
        # Not the private key, which tasks could read.
        - name: trusted
          secret:
            secretName: {{ quote $tls.secret }}
            items: [{key: {{ quote $tls.caKey }}, path: ca.crt}]
        {{- end }}
        {{- with $pool.secrets.secret }}
        - name: secrets
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range $pool.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- if $pool.autoscaling.enabled }}
{{ include "leasehold.scaling" (dict "root" $ "key" $key "name" $name "pool" $pool "queues" $queues) }}
{{- end }}
{{- end }}
