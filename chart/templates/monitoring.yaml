{{- define "podyard.monitoringMetadata" -}}
{{- $metadata := include "podyard.metadata" (list (first .) "") | fromYaml }}
{{- $_ := mergeOverwrite $metadata.labels (last .) (first .).Values.monitoring.labels }}
{{- toYaml $metadata }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "podyard.monitoringMetadata" (list . dict) | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name  # the alerts look for the job podyard
  selector:
    matchLabels: {{- include "podyard.selector" (list . "") | nindent 6 }}
  endpoints:
    - port: http
      {{- if dig "tls" "certFile" "" .Values.settings }}
      scheme: https
      tlsConfig: {insecureSkipVerify: true}  # no certificate names a pod's address, and no secret is sent
      {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "podyard.monitoringMetadata" (list . dict) | nindent 2 }}
spec: {{- .Files.Get "config/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "podyard.monitoringMetadata" (list . (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  podyard.json: | {{- .Files.Get "dashboard.json" | nindent 4 }}
{{- end }}
