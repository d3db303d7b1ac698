# Lets podyard evict pods for others of higher priority. Without it, preemption is off.
# Requeuing their Jobs needs nothing more: it is a write to pods/status, which rbac.yaml grants.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podyard-preemption
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # To suspend the Job of a gang that is deadlocked with another on a ResourceQuota.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podyard-preemption
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podyard-preemption}
subjects:
  - {kind: ServiceAccount, name: podyard, namespace: kube-system}
