{{- if .Values.flowSchema.enabled }}
{{- $spec := (.Files.Get "config/flowschema.yaml" | fromYaml).spec }}
{{- $account := dict "name" .Release.Name "namespace" .Release.Namespace }}
{{- $_ := set (first $spec.rules) "subjects" (list (dict "kind" "ServiceAccount" "serviceAccount" $account)) }}
# Lets the renewals of the Lease go ahead of binds when the API server is busy.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ .Release.Name }}-leader-election
  labels: {{- include "podyard.labels" (list . "") | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- if and (hasPrefix "system-" .Values.priorityClassName) (ne .Release.Namespace "kube-system") }}
---
# Some clusters admit critical pods outside kube-system only where a quota names their class.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "podyard.metadata" (list . "") | nindent 2 }}
spec:
  hard: {pods: "100"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
