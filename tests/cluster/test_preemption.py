"""Preemption, on a real API server."""

import asyncio
from contextlib import contextmanager

import pytest

from podyard.kube.api import Api
from podyard.kube.pods import Target
from podyard.settings.schema import Settings
from podyard.workers.task import WorkerContext
from podyard.workers.tasks.preempt import PreemptionRequest, PreemptionResult, preempt
from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import Refused, pod_path
from tests.cluster.steps import (
    HIGH,
    nomination,
    terminating,
    urgent,
    wait_told,
)
from tests.waiting import wait_for

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def test_one_of_eleven_is_evicted_and_its_capacity_is_kept(kube, podyard):
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web"},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "web"}}},
    }
    kube.create_many([HIGH, budget, node_manifest(cpu="11")])
    kube.create(pod_manifest("theirs", nodeName="node", schedulerName="default-scheduler"))
    kube.create(pod_manifest("batch", nodeName="node"))
    kube.set_phase("batch", "Running", startTime="2020-01-01T00:00:00Z")  # the oldest of all
    kube.create_many(
        pod_manifest(f"web-{i}", labels={"app": "web"}, nodeName="node") for i in range(9)
    )
    kube.create_many([pod_manifest("small", "500m"), urgent("urgent", "1")])

    daemon = podyard.run()
    wait_for(lambda: kube.events("batch", reason="Preempted"), "the victim's event")
    assert terminating(kube) == {"batch"}
    assert kube.condition("batch", kind="DisruptionTarget")["reason"] == "PreemptionByScheduler"
    assert nomination(kube, "urgent") == "node"
    wait_told(kube, "urgent", "leave node node")
    assert daemon.metric("podyard_preempted_pods_total") == 1
    assert daemon.metric("podyard_pending_pods", reason="WaitingForPreemption") == 1

    kube.delete(pod_path("batch"))
    assert kube.wait_bound("urgent") == "node"
    assert kube.node_of("small") is None


@pytest.fixture
def precious_pod(kube):
    """A bound pod that an admission policy keeps from being deleted."""
    policy = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": "keep"},
        "spec": {
            "matchConstraints": {
                "resourceRules": [
                    {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
                    | {"operations": ["DELETE"]}
                ]
            },
            "validations": [
                {"expression": "oldObject.metadata.name != 'kept'", "message": "it is precious"}
            ],
        },
    }
    in_force = {"policyName": "keep", "validationActions": ["Deny"]}
    enforcement = policy | {"kind": "ValidatingAdmissionPolicyBinding", "spec": in_force}
    kube.create_many([policy, enforcement, pod_manifest("kept", nodeName="node")])

    def is_kept():
        try:
            kube.call("DELETE", pod_path("kept"), {"dryRun": ["All"]})
        except Refused:
            return True
        return False

    wait_for(is_kept, "the policy to take effect")
    yield
    kube.delete(enforcement)
    wait_for(lambda: not is_kept(), "the policy to end")


@contextmanager
def without_the_right_to_delete(kube):
    names = [
        role["metadata"]["name"]
        for role in kube.list(f"{RBAC}/clusterroles")
        if role["metadata"]["name"].startswith("podyard")
        and any("delete" in rule["verbs"] for rule in role["rules"])
    ]
    bindings = [
        found for name in names if (found := kube.get(f"{RBAC}/clusterrolebindings/{name}"))
    ]
    for binding in bindings:
        kube.patch(binding, {"subjects": None})
    try:
        yield
    finally:
        for binding in bindings:
            kube.patch(binding, {"subjects": binding["subjects"]})


@pytest.mark.usefixtures("precious_pod")
def test_nobody_is_evicted_if_one_victim_cannot_be_or_the_permission_is_gone(kube, podyard):
    kube.create_many([HIGH, node_manifest(cpu="2"), pod_manifest("other", nodeName="node")])
    kube.create(urgent("urgent", "2"))
    daemon = podyard.run()
    wait_told(kube, "urgent", "it is precious")

    with without_the_right_to_delete(kube):
        assert "may not delete pods" in daemon.wait_logged("preemption is off")[0]["why"]
        wait_told(kube, "urgent", "Preemption is off: podyard may not delete pods")
    assert not terminating(kube)
    assert kube.condition("other", kind="DisruptionTarget") is None


def test_a_late_job_harms_nobody(control_plane, kube):
    def target(manifest):
        made = kube.create(manifest)["metadata"]
        return Target("default", made["name"], made["uid"], int(made["resourceVersion"]))

    async def run(order):
        settings = Settings(kubeconfig=control_plane.kubeconfig)
        async with Api.of(settings) as api:
            return await preempt(WorkerContext(settings, api, broker=None), order)

    first = target(pod_manifest("victim", nodeName="node"))
    kube.delete(pod_path("victim"))
    namesake = target(pod_manifest("victim", nodeName="node"))
    pod = target(pod_manifest("urgent"))
    assert asyncio.run(run(PreemptionRequest(pod, "node", (first,)))) == PreemptionResult()
    # That job moved the pod to a later version.
    assert asyncio.run(run(PreemptionRequest(pod, "node", (namesake,)))) == PreemptionResult(
        outdated=True
    )
    assert not terminating(kube)
    assert kube.condition("victim", kind="DisruptionTarget") is None
