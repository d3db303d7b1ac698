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
      authorization: {credentials: {name: {{ .Release.Name }}-metrics, key: token}}
      {{- if dig "tls" "certFile" "" (include "podyard.givenSettings" $ | fromYaml) }}
      scheme: https
      tlsConfig: {insecureSkipVerify: true}  # no certificate names a pod's address
      {{- end }}
---
# Prometheus scrapes as this account, which may read the metrics that name shares, and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "podyard.metadata" (list . "-metrics") | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "podyard.metadata" (list . "-metrics") | nindent 2 }}
  annotations: {kubernetes.io/service-account.name: {{ .Release.Name }}-metrics}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}-metrics
  labels: {{- include "podyard.labels" (list . "-metrics") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}-metrics}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-metrics, namespace: {{ .Release.Namespace | quote }}}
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
