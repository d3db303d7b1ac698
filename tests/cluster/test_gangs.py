"""Gangs, on a real API server."""

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.cluster.custom_kinds import definition
from tests.cluster.kube import Refused, pod_path
from tests.cluster.steps import (
    bound_pods,
    gang,
    wait_reason,
)
from tests.storage_builders import claim, mounts, storage_class, volume
from tests.waiting import wait_for

VOLCANO = "scheduling.volcano.sh/v1beta1"
JOINS = {
    "scheduling.x-k8s.io/v1alpha1": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
    VOLCANO: {"annotations": {"scheduling.k8s.io/group-name": "g"}},
    "scheduling.godel.kubewharf.io/v1alpha1": {
        "annotations": {"godel.bytedance.com/pod-group-name": "g"}
    },
}
ROLE_BINDING = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/podyard-gangs"


def pod_group(api_version, name="g", namespace="default"):
    metadata = {"name": name, "namespace": namespace}
    spec = {"minMember": 2}
    return {"apiVersion": api_version, "kind": "PodGroup", "metadata": metadata, "spec": spec}


def test_pod_groups_are_read_once_installed_and_volcanos_are_advanced(kube, podyard):
    kube.create(node_manifest(cpu="16"))
    kube.create_many(pod_manifest(f"a{n}", metadata=j) for n, j in enumerate(JOINS.values()))
    subjects = kube.get(ROLE_BINDING)["subjects"]
    kube.patch(ROLE_BINDING, {"subjects": None})
    try:
        daemon = podyard.run(gang={"volcanoNamespaces": ["def*"]})
        wait_reason(kube, "a1", "cannot be read: podyard may not list and watch podgroups")
        kube.wait_bound(kube.create(pod_manifest("plain"))["metadata"]["name"])
        assert daemon.request("/readyz")[0] == 200
    finally:
        kube.patch(ROLE_BINDING, {"subjects": subjects})
    wait_reason(kube, "a1", "podgroups.scheduling.volcano.sh/v1beta1 is not installed")

    kube.create_many(definition("PodGroup", api_version) for api_version in JOINS)
    wait_reason(kube, "a1", "PodGroup g is not found")
    theirs = kube.create(pod_group(VOLCANO, namespace="kube-system"))
    for api_version in JOINS:
        kube.create(pod_group(api_version))

    def phase():
        return kube.get(pod_group(VOLCANO)).get("status", {}).get("phase")

    wait_for(lambda: phase() == "Inqueue", "Volcano's group to be admitted")
    for n in range(3):
        wait_reason(kube, f"a{n}", "needs 2 members, and has 1 so far")
    kube.create_many(pod_manifest(f"b{n}", metadata=j) for n, j in enumerate(JOINS.values()))
    kube.wait_all_bound()
    wait_for(lambda: phase() == "Running", "Volcano's group to be running")
    assert "status" not in kube.get(theirs)


@pytest.fixture
def refusing(kube):
    """Admission refuses to bind the pod named barred-2, until the result is deleted."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": "bar"},
        "spec": {
            "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
            "validations": [{"expression": "request.name != 'barred-2'", "message": "not today"}],
        },
    }
    in_force = {"policyName": "bar", "validationActions": ["Deny"]}
    enforcement = policy | {"kind": "ValidatingAdmissionPolicyBinding", "spec": in_force}
    kube.create_many([policy, enforcement])

    def is_refused():
        binding = {"metadata": {"name": "barred-2"}, "target": {"name": "n"}}
        with pytest.raises(Refused) as refusal:
            kube.call("POST", f"{pod_path('barred-2')}/binding", binding, dryRun="All")
        return "not today" in str(refusal.value)

    wait_for(is_refused, "the policy to take effect")
    return enforcement


def test_a_refusal_or_a_volume_that_one_member_waits_for_keeps_all_back(kube, podyard, refusing):
    kube.create_many([node_manifest(cpu="8"), storage_class(), claim("data"), *gang("barred", 3)])
    kube.create_many([gang("disk", 2)[0], gang("disk", 2, volumes=mounts("data"))[1]])
    podyard.run()
    assert wait_reason(kube, "barred-2", "not today") == "SchedulerError"
    assert wait_reason(kube, "barred-0", "not today") == "WaitingForGang"
    wait_for(lambda: kube.events("disk-1", reason="WaitingForVolume"), "a volume to be asked for")
    assert not bound_pods(kube)
    kube.delete(refusing)
    kube.create(volume("provisioned", claimRef={"namespace": "default", "name": "data"}))
    complete = claim("data", bound_to="provisioned")
    kube.patch(complete, complete)
    kube.patch(complete, complete, "status")
    kube.wait_all_bound(60)
