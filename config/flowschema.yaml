# Lets the renewals of podyard's Lease go ahead of its binds when the API server is busy.
# Kubernetes does that by itself for service accounts in kube-system, such as the one in rbac.yaml.
# For any other identity, name it under `subjects` and apply this file.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: podyard-leader-election
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: User
          user: {name: podyard}
        - kind: ServiceAccount
          serviceAccount: {name: podyard, namespace: podyard}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: ["*"]
          verbs: [get, create, update]
