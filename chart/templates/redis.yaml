{{- if not .Values.redis.existingSecret }}
{{- $it := list . "-redis" }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "podyard.metadata" $it | nindent 2 }}
spec:
  serviceName: {{ .Release.Name }}-redis
  selector:
    matchLabels: {{- include "podyard.selector" $it | nindent 6 }}
  template:
    metadata:
      # With no version among them, so that a new podyard does not restart its Redis.
      labels: {{- include "podyard.selector" $it | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "podyard.placement" $it | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [redis-server, --appendonly, "yes", --requirepass, $(REDISCLI_AUTH)]
          workingDir: /data
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: {{ include "podyard.secretName" . | quote }}, key: redis-password}
          readinessProbe:
            exec: {command: [redis-cli, -e, ping]}
            periodSeconds: 2
          resources: {{ toJson .Values.redis.resources }}
          securityContext: {{- include "podyard.confinement" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ .Values.redis.storage }}}}
---
apiVersion: v1
kind: Service
metadata: {{- include "podyard.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "podyard.selector" $it | nindent 4 }}
  ports:
    - {name: redis, port: 6379}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "podyard.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "podyard.selector" $it | nindent 6 }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "podyard.selector" (list . "") | nindent 14 }}
{{- end }}
{{- end }}
