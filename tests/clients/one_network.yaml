# The test's cluster has neither DNS nor Service addresses. So the pods of `lab` share the node's
# network, which has only loopback, and find each other there.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: one-network}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "add", path: "/spec/hostNetwork", value: true},
          JSONPatch{op: "add", path: "/spec/dnsPolicy", value: "Default"},
          JSONPatch{op: "add", path: "/spec/hostAliases",
          value: [{"ip": dyn("127.0.0.1"), "hostnames": dyn(["gang-0.gang", "gang-1.gang"])}]}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: one-network}
spec:
  policyName: one-network
  matchResources:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: lab}}
