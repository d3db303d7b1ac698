{{/* The next four take a list of the chart's context and a suffix, such as "-redis". */}}

{{- define "podyard.selector" -}}
app.kubernetes.io/name: podyard{{ last . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- end }}

{{- define "podyard.labels" -}}
{{ include "podyard.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "podyard.metadata" -}}
name: {{ (first .).Release.Name }}{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "podyard.labels" . | nindent 2 }}
{{- end }}

{{/* The part of a pod's spec that says where it may run. */}}
{{- define "podyard.placement" -}}
{{- $values := (first .).Values -}}
priorityClassName: {{ $values.priorityClassName | quote }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
enableServiceLinks: false
{{- if ne (last .) "-redis" }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "podyard.selector" . | nindent 8 }}
{{- end }}
{{- end }}

{{- define "podyard.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
image: "{{ .Values.image.repository }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "podyard.confinement" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "podyard.secretName" -}}
{{ .Values.existingSecret | default .Release.Name }}
{{- end }}

{{/* The value `settings`, without the keys that have only comments under them. */}}
{{- define "podyard.givenSettings" -}}
{{- $given := dict }}
{{- range $key, $value := .Values.settings }}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set $given $key $value }}{{ end }}
{{- end }}
{{- toYaml $given }}
{{- end }}

{{- define "podyard.schedulerName" -}}
{{ (include "podyard.givenSettings" $ | fromYaml).schedulerName | default "podyard" }}
{{- end }}

{{/* The settings file, with what follows from `powers`. */}}
{{- define "podyard.settings" -}}
{{- $implied := dict }}
{{- if .Values.powers.deleteStuck }}
  {{- $_ := set $implied "monitor" (dict "deleteStuck" true) }}
  {{- if not .Values.powers.preemption }}
    {{- /* To RBAC the two powers are one, so the other is turned off here. */}}
    {{- $_ := set $implied "preemption" (dict "victims" "none") }}
    {{- $_ := set $implied "gang" (dict "evictPartial" false) }}
  {{- end }}
{{- end }}
{{- mergeOverwrite $implied (include "podyard.givenSettings" $ | fromYaml) | toYaml }}
{{- end }}

{{/* The settings that the policy and the webhook apply, by the names of the policy's variables. */}}
{{- define "podyard.admissionSettings" -}}
{{- $given := include "podyard.givenSettings" . | fromYaml -}}
schedulerName: {{ include "podyard.schedulerName" . | quote }}
nodeSelector: {{ dig "nodeSelector" dict $given | toJson }}
tolerate: {{ dig "admission" "tolerate" dict $given | toJson }}
trustedUsers: {{ dig "admission" "trustedUsers" list $given | toJson }}
{{- end }}

{{/* "v1" or "v1beta1" for the policy in that version, or else "webhook" or "none". */}}
{{- define "podyard.admission" -}}
{{- $served := "" }}
{{- range list "v1beta1" "v1" }}
  {{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
    {{- $served = . }}
  {{- end }}
{{- end }}
{{- if eq .Values.admission "auto" }}{{ $served | default "webhook" }}
{{- else if eq .Values.admission "policy" }}{{ $served | default "v1" }}
{{- else }}{{ .Values.admission }}
{{- end }}
{{- end }}

{{/* The policy of config/ and its binding, fitted to this release. The webhook matches as they do. */}}
{{- define "podyard.policy" -}}
{{- $documents := .Files.Get "config/default-scheduler-policy-v1.yaml" | splitList "\n---\n" }}
{{- $policy := first $documents | fromYaml }}
{{- $binding := last $documents | fromYaml }}
{{- $settings := include "podyard.admissionSettings" . | fromYaml }}
{{- range $policy.spec.variables }}
  {{- if hasKey $settings .name }}{{ $_ := set . "expression" (get $settings .name | toJson) }}{{ end }}
{{- end }}
{{- $exempt := first $binding.spec.matchResources.namespaceSelector.matchExpressions }}
{{- $_ := set $exempt "values" (append $exempt.values .Release.Namespace | uniq) }}
{{- dict "spec" $policy.spec "resources" $binding.spec.matchResources | toYaml }}
{{- end }}
