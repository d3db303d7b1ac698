{{- if not .Values.existingSecret }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace .Release.Name).data | default dict }}
apiVersion: v1
kind: Secret
metadata: {{- include "podyard.metadata" (list . "") | nindent 2 }}
data:
  {{- range list "token" "redis-password" }}
  {{ . }}: {{ get $earlier . | default (randAlphaNum 64 | b64enc) }}
  {{- end }}
{{- end }}
