{{- $version := include "podyard.admission" . }}
{{- if hasPrefix "v1" $version }}
{{- $policy := include "podyard.policy" . | fromYaml }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-default-scheduler
  labels: {{- include "podyard.labels" (list . "") | nindent 4 }}
spec: {{- toYaml $policy.spec | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-default-scheduler
  labels: {{- include "podyard.labels" (list . "") | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-default-scheduler
  matchResources: {{- toYaml $policy.resources | nindent 4 }}
{{- end }}
