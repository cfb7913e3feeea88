{{- define "leasehold.name" -}}
{{- $usual := ternary .Release.Name (printf "%s-leasehold" .Release.Name) (contains "leasehold" .Release.Name) }}
{{- $name := .Values.fullnameOverride | default $usual }}
{{- /* A StatefulSet's name, which adds "-server", may have 52 characters. */}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,43}[a-z0-9])?$" $name) }}
{{- fail (printf "%q cannot begin the objects' names: set fullnameOverride to at most 45 lower-case letters, digits and dashes, with a letter first" $name) }}
{{- end }}
{{- $name }}
{{- end }}

{{- define "leasehold.selector" -}}
app.kubernetes.io/name: leasehold
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "leasehold.serverSelector" -}}
{{ include "leasehold.selector" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "leasehold.labels" -}}
{{ include "leasehold.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "leasehold.scheme" -}}
{{ if .Values.tls.secret }}https{{ else }}http{{ end }}
{{- end }}

{{- define "leasehold.serviceUrl" -}}
{{ include "leasehold.scheme" . }}://{{ include "leasehold.name" . }}.{{ .Release.Namespace }}.svc:{{ int .Values.service.port }}
{{- end }}

{{- /* The URL of one server. It takes the root and the pod's name. */}}
{{- define "leasehold.replicaUrl" -}}
{{- $root := index . 0 -}}
{{ include "leasehold.scheme" $root }}://{{ index . 1 }}.{{ include "leasehold.name" $root }}-server.{{ $root.Release.Namespace }}.svc:7411
{{- end }}

{{- /* A user's text as an argument or a variable's value, where Kubernetes would replace $(NAME) and $$. */}}
{{- define "leasehold.text" -}}
{{ replace "$" "$$" . | toJson }}
{{- end }}

{{- /* It takes `server` or a pool, and the labels that select its pods. */}}
{{- define "leasehold.podMetadata" -}}
{{- $own := index . 0 -}}
labels: {{ merge (index . 1 | fromYaml) $own.podLabels | toJson }}
{{- with $own.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{- /* What servers and workers have in common. These two take the root, and `server` or a pool. */}}
{{- define "leasehold.pod" -}}
{{- $root := index . 0 }}
{{- $own := index . 1 -}}
# The variables for this chart's Services would begin with LEASEHOLD_, and tasks would inherit them.
enableServiceLinks: false
automountServiceAccountToken: {{ not (empty $own.serviceAccountName) }}
securityContext: {{ toJson $own.podSecurityContext }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $field := list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $own $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "leasehold.container" -}}
{{- $root := index . 0 }}
{{- $own := index . 1 -}}
image: {{ $own.image | default $root.Values.image | required "set `image` to an image that you have built from deploy/Dockerfile" | toJson }}
imagePullPolicy: {{ $root.Values.imagePullPolicy }}
{{- range $field := list "securityContext" "resources" "envFrom" }}
{{- with get $own $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}
