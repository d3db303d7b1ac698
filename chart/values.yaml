# docs/deploying.md explains these.

image:
  repository: podyard  # build it from the Dockerfile, and name it in your registry here
  tag: ""  # the chart's appVersion by default
  pullPolicy: IfNotPresent
  pullSecrets: []

# The contents of podyard's settings file; see docs/settings.md.
settings: {}
#   nodeSelector: {pool: batch}

# Every role that destroys nothing is granted. These are the others.
powers:
  preemption: false  # evict pods for others, and the rest of a broken gang
  deleteStuck: false  # delete pods that can never start
  plannersTunnel: false  # open any pod's ports through the API server
  staging: []  # the namespaces in which it may attach to pods
  delegation: []  # the namespaces in which it may create and delete Jobs

# How a namespace that is labelled podyard/schedule=true hands its pods to podyard: by the `policy`,
# by the `webhook`, or `none`. With `auto` it is the policy where the cluster serves that.
admission: auto

# A Secret of your own with the keys `token` and `redis-password`. Otherwise both are generated.
existingSecret: ""

replicas: 2
resources:
  requests: {cpu: 500m, memory: 512Mi}
env: []
volumes: []
volumeMounts: []

service:
  type: ClusterIP  # or NodePort or LoadBalancer, with TLS; see docs/access.md
  annotations: {}

# These apply to every pod of the chart.
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []

redis:
  # For a Redis of your own, name a Secret whose key `url` holds its URL. None is installed then.
  existingSecret: ""
  image: redis:8-alpine
  storage: 2Gi
  storageClassName: ""  # the cluster's default
  resources:
    requests: {cpu: 100m, memory: 512Mi}

webhook:
  replicas: 2
  port: 9443
  hostNetwork: false  # for an API server that cannot reach pods' addresses
  resources:
    requests: {cpu: 100m, memory: 128Mi}

networkPolicy:
  enabled: true
  from: []  # who may reach the supervisors, as NetworkPolicy peers; empty means anyone

flowSchema:
  enabled: true

monitoring:
  serviceMonitor: false  # these two need the Prometheus operator
  alerts: false
  dashboard: false  # a ConfigMap for Grafana's sidecar
  labels: {}  # what your Prometheus selects them by
