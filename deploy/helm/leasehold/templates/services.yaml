{{- $name := include "leasehold.name" . -}}
# For clients. Any replica that is ready will do, since a standby forwards to the active one.
apiVersion: v1
kind: Service
metadata:
  name: {{ quote $name }}
  labels: {{- include "leasehold.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "leasehold.serverSelector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ int .Values.service.port }}, targetPort: api}
---
# Gives each replica a name, for standbys and workers.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-server
  labels: {{- include "leasehold.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A replica that takes over must be found at once, whatever its last probe has said.
  publishNotReadyAddresses: true
  selector: {{- include "leasehold.serverSelector" . | nindent 4 }}
  ports:
    - {name: api, port: 7411, targetPort: api}
