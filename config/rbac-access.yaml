# Optional: lets people call the daemon with their own Kubernetes credentials. See docs/access.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podyard-access
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # It names the CA of the cluster's client certificates.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podyard-access
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podyard-access}
subjects:
  - {kind: ServiceAccount, name: podyard, namespace: kube-system}
---
# For people, not for the daemon: bind it to those who may pause podyard and see its work queues.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podyard-operator
rules:
  - apiGroups: [podyard]
    resources: [schedulers]
    verbs: [get, update]
---
# For Prometheus: the metrics that name namespaces, shares and users, and nothing else.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podyard-metrics
rules:
  - apiGroups: [podyard]
    resources: [schedulers/metrics]
    verbs: [get]
