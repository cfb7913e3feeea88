{{- /* KEDA's objects for one pool. */}}
{{- define "leasehold.scaling" -}}
{{- $scaling := .pool.autoscaling }}
{{- $slots := int .pool.slots | quote }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail (printf "pools.%s: autoscaling.minReplicas must not be more than maxReplicas" .key) }}
{{- end -}}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ .name }}
  labels: {{- include "leasehold.labels" .root | nindent 4 }}
spec:
  secretTargetRef:
    - parameter: token
      name: {{ quote .root.Values.kedaToken.secret }}
      key: {{ quote .root.Values.kedaToken.key }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ .name }}
  labels: {{- include "leasehold.labels" .root | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ .name }}}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  pollingInterval: {{ int $scaling.pollingSeconds }}
  # This is for the last pod, and the window below for the others.
  cooldownPeriod: {{ int $scaling.cooldownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ int $scaling.cooldownSeconds }}}
    {{- if gt (len .queues) 1 }}
    {{- $terms := list }}
    {{- range $index, $_ := .queues }}
    {{- $terms = append $terms (printf "queue%d" $index) }}
    {{- end }}
    # Without this the pool would be sized for its longest queue alone.
    scalingModifiers:
      formula: {{ join " + " $terms }}
      target: {{ $slots }}
      metricType: AverageValue
    {{- end }}
  triggers:
    {{- range $index, $queue := .queues }}
    - type: metrics-api
      name: queue{{ $index }}
      metricType: AverageValue
      authenticationRef: {name: {{ $.name }}}
      metadata:
        url: {{ include "leasehold.serviceUrl" $.root }}/v1/queues/{{ urlquery $queue | replace "+" "%20" }}/demand
        # It counts running tasks too, so a pool that has taken all its work does not shrink.
        valueLocation: slots
        targetValue: {{ $slots }}
        authMode: bearer
    {{- end }}
{{- end }}
