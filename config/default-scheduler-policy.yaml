# In a namespace labelled podyard/schedule=true, new pods get podyard's name, its pool's selector and
# toleration, and their creator's name as podyard/user. docs/namespaces.md has the rules.
# This file is for Kubernetes 1.34 and 1.35. From 1.36, use default-scheduler-policy-v1.yaml.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: podyard-default-scheduler
spec:
  failurePolicy: Fail  # or a forged user could get through
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: ["", apps, batch]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources:
          [pods, jobs, cronjobs, deployments, replicasets, statefulsets, daemonsets, replicationcontrollers]
  matchConditions:
    - name: is-new-or-changes-its-user
      expression: >-
        request.operation == "CREATE"
        || object.?metadata.?annotations[?"podyard/user"]
        != oldObject.?metadata.?annotations[?"podyard/user"]
        || object.?spec.?template.?metadata.?annotations[?"podyard/user"]
        != oldObject.?spec.?template.?metadata.?annotations[?"podyard/user"]
        || object.?spec.?jobTemplate.?metadata.?annotations[?"podyard/user"]
        != oldObject.?spec.?jobTemplate.?metadata.?annotations[?"podyard/user"]
        || object.?spec.?jobTemplate.?spec.?template.?metadata.?annotations[?"podyard/user"]
        != oldObject.?spec.?jobTemplate.?spec.?template.?metadata.?annotations[?"podyard/user"]
  variables:
    # Make the first four agree with podyard's settings of the same names. The chart does so itself.
    - {name: schedulerName, expression: '"podyard"'}
    - {name: nodeSelector, expression: '{}'}  # such as '{"pool": "batch"}'
    - {name: tolerate, expression: '{}'}
    - {name: trustedUsers, expression: '[]'}

    # A DaemonSet's pod is tied to one node, which may be outside the pool.
    - name: isOurs
      expression: >-
        request.operation == "CREATE" && request.kind.kind == "Pod"
        && object.spec.schedulerName in ["default-scheduler", variables.schedulerName]
        && !has(object.spec.nodeName)
        && !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "DaemonSet")
    - name: taints
      expression: >-
        variables.nodeSelector.filter(key, !(key in variables.tolerate))
        .map(key, {"key": dyn(key), "operator": dyn("Equal"), "value": dyn(variables.nodeSelector[key])})
        + variables.tolerate
        .map(key, {"key": dyn(key), "operator": dyn("Equal"), "value": dyn(variables.tolerate[key])})
    # Kubernetes's controllers only copy templates, in which the user has been set already.
    - name: mayNameOthers
      expression: >-
        request.userInfo.username == "system:kube-controller-manager"
        || request.userInfo.username in variables.trustedUsers
        || "system:serviceaccounts:kube-system" in request.userInfo.?groups.orValue([])
    - name: userPlaces
      expression: >-
        request.kind.kind == "Pod" ? ["/metadata"]
        : request.kind.kind == "Job" ? ["/metadata", "/spec/template/metadata"]
        : request.kind.kind == "CronJob"
        ? ["/spec/jobTemplate/metadata", "/spec/jobTemplate/spec/template/metadata"]
        : ["/spec/template/metadata"]
    # The annotations at each such place: first in the new object, and then in the old one.
    - name: annotations
      expression: >-
        [object, oldObject].map(each, each == null ? dyn({}) : each).map(each, {
        "/metadata": each.?metadata.?annotations.orValue({}),
        "/spec/template/metadata": each.?spec.?template.?metadata.?annotations.orValue({}),
        "/spec/jobTemplate/metadata": each.?spec.?jobTemplate.?metadata.?annotations.orValue({}),
        "/spec/jobTemplate/spec/template/metadata":
        each.?spec.?jobTemplate.?spec.?template.?metadata.?annotations.orValue({})})
    - name: placesToSet
      expression: >-
        variables.userPlaces.filter(path, !variables.mayNameOthers && (request.operation == "CREATE"
        || variables.annotations[0][path][?"podyard/user"] != variables.annotations[1][path][?"podyard/user"]))
  # JSON patches, since an apply configuration fails on a pod that names one variable twice.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.isOurs ? [] :
          [JSONPatch{op: "add", path: "/spec/schedulerName", value: variables.schedulerName}]
          + ["nodeSelector"].filter(field, !has(object.spec.nodeSelector))
          .map(field, JSONPatch{op: "add", path: "/spec/" + field, value: {}})
          + variables.nodeSelector.filter(key, !(key in object.spec.?nodeSelector.orValue({})))
          .map(key, JSONPatch{op: "add", path: "/spec/nodeSelector/" + jsonpatch.escapeKey(key),
          value: variables.nodeSelector[key]})
          + ["tolerations"].filter(field, !has(object.spec.tolerations))
          .map(field, JSONPatch{op: "add", path: "/spec/" + field, value: []})
          + variables.taints.filter(taint, !object.spec.?tolerations.orValue([]).exists(own,
          own.?key.orValue("") == taint.key && own.?value.orValue("") == taint.value
          && own.?operator.orValue("") == "Equal" && !has(own.effect)))
          .map(taint, JSONPatch{op: "add", path: "/spec/tolerations/-", value: taint})
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.placesToSet.filter(path, size(variables.annotations[0][path]) == 0)
          .map(path, JSONPatch{op: "add", path: path + "/annotations", value: {}})
          + variables.placesToSet.map(path, JSONPatch{op: "add", path: path + "/annotations/podyard~1user",
          value: variables.annotations[1][path][?"podyard/user"].orValue(request.userInfo.username)})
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
      matchExpressions:
        # podyard cannot place its own pods.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
