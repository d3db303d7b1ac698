{{- if eq (include "podyard.admission" .) "webhook" }}
{{- $it := list . "-webhook" }}
{{- $name := print .Release.Name "-webhook" }}
{{- $policy := include "podyard.policy" . | fromYaml }}
{{- $settings := include "podyard.admissionSettings" . | fromYaml }}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $tls }}
  {{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
  {{- $authority := genCA (print $name "-ca") 36500 }}
  {{- $own := genSignedCert $name nil (list $host) 36500 $authority }}
  {{- $tls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {{- include "podyard.metadata" $it | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $tls | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "podyard.labels" $it | nindent 4 }}
webhooks:
  - name: namespaces.podyard.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ $policy.spec.failurePolicy }}
    timeoutSeconds: 10
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}, path: /mutate, port: {{ .Values.webhook.port }}}
      caBundle: {{ get $tls "ca.crt" }}
    namespaceSelector: {{- toYaml $policy.resources.namespaceSelector | nindent 6 }}
    rules: {{- toYaml $policy.spec.matchConstraints.resourceRules | nindent 6 }}
    matchConditions: {{- toYaml $policy.spec.matchConditions | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "podyard.metadata" $it | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  selector:
    matchLabels: {{- include "podyard.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "podyard.labels" $it | nindent 8 }}
      annotations:
        checksum/certificate: {{ get $tls "tls.crt" | sha256sum }}
    spec:
      automountServiceAccountToken: false
      hostNetwork: {{ .Values.webhook.hostNetwork }}
      {{- include "podyard.placement" $it | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webhook
          {{- include "podyard.image" . | nindent 10 }}
          args: [webhook, --listen, ":{{ .Values.webhook.port }}"]
          env:
            - {name: PODYARD_TLS_CERT_FILE, value: /etc/podyard/tls.crt}
            - {name: PODYARD_TLS_KEY_FILE, value: /etc/podyard/tls.key}
            - {name: PODYARD_SCHEDULER_NAME, value: {{ quote $settings.schedulerName }}}
            - {name: PODYARD_NODE_SELECTOR, value: {{ toJson $settings.nodeSelector | quote }}}
            - {name: PODYARD_ADMISSION_TOLERATE, value: {{ toJson $settings.tolerate | quote }}}
            - {name: PODYARD_ADMISSION_TRUSTED_USERS, value: {{ toJson $settings.trustedUsers | quote }}}
          ports:
            - {name: https, containerPort: {{ .Values.webhook.port }}}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # The API server goes on calling a pod for a moment after it is told to stop.
            preStop: {sleep: {seconds: 5}}
          resources: {{ toJson .Values.webhook.resources }}
          securityContext: {{- include "podyard.confinement" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tls, mountPath: /etc/podyard, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: {{ $name }}}}
---
apiVersion: v1
kind: Service
metadata: {{- include "podyard.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "podyard.selector" $it | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.webhook.port }}, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "podyard.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "podyard.selector" $it | nindent 6 }}
{{- if .Values.networkPolicy.enabled }}
---
# No selector can name the API server, so this admits anyone, also in a namespace that denies by default.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "podyard.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "podyard.selector" $it | nindent 6 }}
  ingress:
    - ports: [{port: {{ .Values.webhook.port }}}]
{{- end }}
{{- end }}
