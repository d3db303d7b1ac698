{{- $it := list . "" }}
{{- $settings := include "podyard.settings" . }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "podyard.metadata" (list . "-settings") | nindent 2 }}
data:
  podyard.yaml: | {{- $settings | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "podyard.metadata" $it | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if not (dig "lease" "enabled" true (fromYaml $settings)) }}
    {{- if gt (int .Values.replicas) 1 }}
      {{- fail "settings.lease.enabled is false, so every replica would decide at once; set replicas to 1" }}
    {{- end }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "podyard.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "podyard.labels" $it | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9470"
        {{- /* The daemon reads the omitted settings again by itself, so only the others roll the pods. */}}
        checksum/settings: {{ omit (fromYaml $settings) "shares" "fairness" "headroom" "timeLimit" | toJson | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- include "podyard.placement" $it | nindent 6 }}
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: podyard
          {{- include "podyard.image" . | nindent 10 }}
          args: [run, --listen, ":9470"]
          env:
            - {name: PODYARD_CONFIG, value: /etc/podyard/podyard.yaml}
            - {name: PODYARD_TOKEN_FILE, value: /etc/podyard/token}
            {{- if .Values.redis.existingSecret }}
            - name: PODYARD_REDIS
              valueFrom:
                secretKeyRef: {name: {{ .Values.redis.existingSecret | quote }}, key: url}
            {{- else }}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "podyard.secretName" . | quote }}, key: redis-password}
            - {name: PODYARD_REDIS, value: "redis://:$(REDIS_PASSWORD)@{{ .Release.Name }}-redis:6379/0"}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9470}
          {{- $scheme := dig "tls" "certFile" "" (fromYaml $settings) | empty | ternary "HTTP" "HTTPS" }}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "podyard.confinement" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # The whole folder, since the kubelet never updates a file that is mounted by subPath.
            - {name: config, mountPath: /etc/podyard, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          projected:
            sources:
              - configMap: {name: {{ .Release.Name }}-settings}
              - secret: {name: {{ include "podyard.secretName" . | quote }}, items: [{key: token, path: token}]}
        - {name: tmp, emptyDir: {}}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "podyard.metadata" $it | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "podyard.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: 9470, targetPort: http}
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
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "podyard.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "podyard.selector" $it | nindent 6 }}
  ingress:
    - ports: [{port: 9470}]
      {{- with .Values.networkPolicy.from }}
      from:
        # A standby forwards calls to the leader.
        - podSelector:
            matchLabels: {{- include "podyard.selector" $it | nindent 14 }}
        {{- range . }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}
{{- end }}
