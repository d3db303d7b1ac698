# Without this, no pod is backfilled on its podyard/time-limit annotation, which could not be enforced.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podyard-backfill
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podyard-backfill
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podyard-backfill}
subjects:
  - {kind: ServiceAccount, name: podyard, namespace: kube-system}
