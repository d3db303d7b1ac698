# What podyard cannot work without. Optional powers are in the rbac-*.yaml files beside this one.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podyard
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podyard
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/binding, events]
    verbs: [create]
  # A Job's age, deadline and marks, such as a hold, apply to its pods. podyard runs without this.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  # Events tell a volume that will not mount from a slow image pull. podyard runs without this.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # These allocate devices (DRA). Without them, only the pods that need devices wait.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch, create, patch, update]
  # From Kubernetes 1.36, writing an allocation takes the second as well.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [patch]
  # A check of manifests reads these to see each pod as it would be made. It warns without them.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list]
  - apiGroups: [trainer.kubeflow.org]
    resources: [clustertrainingruntimes, trainingruntimes]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/status, persistentvolumes, persistentvolumeclaims]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podyard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podyard}
subjects:
  - {kind: ServiceAccount, name: podyard, namespace: kube-system}
---
# The Lease has the scheduler's name, and lives in the namespace that `lease.namespace` names.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podyard-lease
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podyard]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podyard-lease
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podyard-lease}
subjects:
  - {kind: ServiceAccount, name: podyard, namespace: kube-system}
