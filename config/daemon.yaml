# Two supervisors, each with its workers. They name no scheduler, so the default one places them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podyard
  namespace: kube-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: podyard}
  template:
    metadata:
      labels: {app.kubernetes.io/name: podyard}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9470"}
    spec:
      serviceAccountName: podyard
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: podyard}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: podyard
          image: podyard
          args: [run, --listen, ":9470"]
          env:
            - {name: PODYARD_CONFIG, value: /etc/podyard/podyard.yaml}
            - {name: PODYARD_TOKEN_FILE, value: /etc/podyard/token}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: podyard, key: redis-password}
            - {name: PODYARD_REDIS, value: "redis://:$(REDIS_PASSWORD)@podyard-redis:6379/0"}
          ports:
            - {name: http, containerPort: 9470}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # The whole folder, since the kubelet never updates a file that is mounted by subPath.
            - {name: config, mountPath: /etc/podyard, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          projected:
            sources:
              - configMap: {name: podyard-settings}
              - secret: {name: podyard, items: [{key: token, path: token}]}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: podyard
  namespace: kube-system
spec:
  selector: {app.kubernetes.io/name: podyard}
  ports:
    - {name: http, port: 9470, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: podyard
  namespace: kube-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: podyard}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: podyard
  namespace: kube-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: podyard}
  ingress:
    - ports: [{port: 9470}]
