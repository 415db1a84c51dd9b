apiVersion: v1
kind: Service
metadata:
  name: {{ include "rocwatch.name" . }}
  labels: {{- include "rocwatch.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "rocwatch.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
