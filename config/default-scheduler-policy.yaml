# Opt-in: in namespaces labelled podyard/schedule=true, new pods that name no other scheduler
# become podyard's. This file is for Kubernetes 1.34 and 1.35, which need the flags in
# docs/recipes.md. From 1.36, use default-scheduler-policy-v1.yaml.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: podyard-default-scheduler
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: names-no-other-scheduler
      expression: object.spec.schedulerName == "default-scheduler"
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: 'Object{spec: Object.spec{schedulerName: "podyard"}}'
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: podyard-default-scheduler
spec:
  policyName: podyard-default-scheduler
  matchResources:
    namespaceSelector:
      matchLabels: {podyard/schedule: "true"}
