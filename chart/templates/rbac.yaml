{{- /*
The roles are those of config/rbac*.yaml, renamed for this release. A file is installed if
config/kustomization.yaml lists it, or if `powers` turns it on under its name.
*/ -}}
{{- $byDefault := (.Files.Get "config/kustomization.yaml" | fromYaml).resources }}
{{- $account := dict "kind" "ServiceAccount" "name" .Release.Name "namespace" .Release.Namespace }}
{{- $labels := include "podyard.labels" (list . "") | fromYaml }}
{{- range $path, $_ := .Files.Glob "config/rbac*.yaml" }}
{{- $power := base $path | trimPrefix "rbac-" | trimSuffix ".yaml" | replace "-" "_" | camelcase | untitle }}
{{- $granted := or (has (base $path) $byDefault) (get $.Values.powers $power) }}
{{- range $granted | empty | ternary list ($.Files.Get $path | splitList "\n---\n") }}
{{- $object := fromYaml . }}
{{- $name := print $.Release.Name (trimPrefix "podyard" $object.metadata.name) }}
{{- $namespaces := list "" }}
{{- if eq $object.kind "ServiceAccount" }}
  {{- $namespaces = list $.Release.Namespace }}
{{- else if eq $object.metadata.name "podyard-lease" }}
  {{- $namespaces = list (dig "lease" "namespace" "kube-system" (include "podyard.givenSettings" $ | fromYaml)) }}
  {{- range $object.rules }}
    {{- if .resourceNames }}{{ $_ := set . "resourceNames" (list (include "podyard.schedulerName" $)) }}{{ end }}
  {{- end }}
{{- else if $object.metadata.namespace }}
  {{- $namespaces = kindIs "slice" $granted | ternary $granted (list $object.metadata.namespace) }}
{{- end }}
{{- with $object.roleRef }}
  {{- if hasPrefix "podyard" .name }}{{ $_ := set . "name" (print $.Release.Name (trimPrefix "podyard" .name)) }}{{ end }}
  {{- $_ := set $object "subjects" (list $account) }}
{{- end }}
{{- $_ := set $object.metadata "name" $name }}
{{- $_ := set $object.metadata "labels" (merge (dig "labels" dict $object.metadata) $labels) }}
{{- range $namespaces }}
{{- if . }}{{ $_ := set $object.metadata "namespace" . }}{{ end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
