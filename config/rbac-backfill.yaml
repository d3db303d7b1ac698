# Lets podyard write pods' deadlines. Without it the setting timeLimit ends no pod, and the annotation
# podyard/time-limit lets none backfill or run just before maintenance, as it could not be enforced.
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
