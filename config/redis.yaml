# Redis for config/daemon.yaml. Its volume holds the pods' outcomes, and outlasts a removal.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: podyard-redis
  namespace: kube-system
spec:
  serviceName: podyard-redis
  selector:
    matchLabels: {app.kubernetes.io/name: podyard-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: podyard-redis}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8-alpine
          args: [redis-server, --appendonly, "yes", --requirepass, $(REDISCLI_AUTH)]
          workingDir: /data
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: podyard, key: redis-password}
          readinessProbe:
            exec: {command: [redis-cli, -e, ping]}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 2Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: podyard-redis
  namespace: kube-system
spec:
  selector: {app.kubernetes.io/name: podyard-redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: podyard-redis
  namespace: kube-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: podyard-redis}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: podyard}
