# A Secret and not a ConfigMap, since a URL in the settings may hold a password.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "rocwatch.name" . }}-settings
  labels: {{- include "rocwatch.labels" . | nindent 4 }}
data:
  rocwatch.yaml: {{ .Values.settings | toString | b64enc }}
{{- if .Values.secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "rocwatch.name" . }}-environment
  labels: {{- include "rocwatch.labels" . | nindent 4 }}
data:
  {{- range $name, $value := .Values.secrets }}
  {{ $name | quote }}: {{ $value | toString | b64enc | quote }}
  {{- end }}
{{- end }}
