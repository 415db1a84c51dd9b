{{- if and (include "rocwatch.sqlite" .) (not .Values.persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "rocwatch.name" . }}
  labels: {{- include "rocwatch.labels" . | nindent 4 }}
  annotations:
    # A frozen baseline may outlive the rows that it was built from.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.persistence.size }}
{{- end }}
