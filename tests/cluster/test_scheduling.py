"""The main job, on a real API server."""

from tests.builders import container, node_manifest, pod_manifest
from tests.cluster.kube import Refused, pod_path
from tests.cluster.steps import (
    wait_told,
)
from tests.waiting import wait_for


def test_the_filters_hold_for_objects_as_the_server_stores_them(kube, podyard):
    pool = {"pool": "batch"}
    kube.create(node_manifest("outside", "64"))
    kube.create(node_manifest("cordoned", "64", labels=pool, unschedulable=True))
    kube.create(node_manifest("gpu", labels=pool, allocatable={"nvidia.com/gpu": "1"}))
    sidecar = container("sidecar", {"cpu": "250m"}, restartPolicy="Always")
    only_limits = {**container(), "resources": {"limits": {"cpu": "5"}}}
    waiting = [
        pod_manifest("vast", requests={"memory": "50E"}),
        pod_manifest("sidecar", "4", initContainers=[sidecar]),
        pod_manifest("pod-level", None, resources={"requests": {"cpu": "5"}}),
        pod_manifest("limits", containers=[only_limits]),
    ]
    kube.create_many(waiting)
    kube.create(pod_manifest("devices", resourceClaims=[{"name": "a", "resourceClaimName": "a"}]))
    gated = kube.create(pod_manifest("gated", schedulingGates=[{"name": "example.com/hold"}]))
    kube.create(pod_manifest("wants-gpu", requests={"nvidia.com/gpu": "1"}))
    podyard.run(nodeSelector=pool)

    assert kube.wait_bound("wants-gpu") == "gpu"
    for manifest in waiting:
        wait_told(kube, manifest["metadata"]["name"], "1 Insufficient")
    assert wait_told(kube, "devices", "does not exist")["reason"] != "Unschedulable"
    assert kube.pod("gated") == gated
    kube.patch(gated, {"spec": {"schedulingGates": None}})
    assert kube.wait_bound("gated") == "gpu"


def test_a_refused_pod_gives_up_its_capacity_and_is_tried_again(kube, podyard):
    policy = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-binds"}}
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/binding"],
    }
    check = {"expression": "request.name != 'refused'", "message": "not this one"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    kube.create({**policy, "kind": "ValidatingAdmissionPolicy", "spec": spec})
    spec = {"policyName": "no-binds", "validationActions": ["Deny"]}
    binding = kube.create({**policy, "kind": "ValidatingAdmissionPolicyBinding", "spec": spec})
    kube.create(node_manifest(cpu="4"))
    kube.create(pod_manifest("refused", "4"))
    kube.create(pod_manifest("next", "4"))

    def enforced():
        attempt = {"metadata": {"name": "refused"}, "target": {"name": "node"}}
        try:
            kube.call("POST", pod_path("refused") + "/binding", attempt, dryRun="All")
        except Refused:
            return True

    wait_for(enforced, "the policy to take effect")
    podyard.run()
    assert kube.wait_bound("next") == "node"
    kube.delete(pod_path("next"))
    assert wait_told(kube, "refused", "not this one")["reason"] == "SchedulerError"
    kube.delete(binding)
    assert kube.wait_bound("refused") == "node"
