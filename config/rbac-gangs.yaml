# Lets podyard read PodGroups, and the quotas that gangs share.
# The label podyard/gang works without it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podyard-gangs
rules:
  - apiGroups:
      - scheduling.x-k8s.io
      - scheduling.volcano.sh
      - scheduling.godel.kubewharf.io
      - scheduling.run.ai
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, workloads, priorityclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  # Only for the setting gang.volcanoNamespaces.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, podgroups/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podyard-gangs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podyard-gangs}
subjects:
  - {kind: ServiceAccount, name: podyard, namespace: kube-system}
