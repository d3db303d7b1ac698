"""Evicting pods of lower priority."""

import time
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.proxy import Fault
from tests.cluster.steps import (
    HIGH,
    gang,
    nomination,
    terminating,
    urgent,
    wait_told,
)
from tests.storage_builders import claim, mounts, storage_class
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

    rehearsal = podyard.run("--dry-run")
    assert rehearsal.wait_logged("would preempt")[0]["victims"] == "default/batch"
    rehearsal.stop()
    assert not terminating(kube)

    daemon = podyard.run()
    wait_for(lambda: kube.events("batch", reason="Preempted"), "the victim's event")
    assert terminating(kube) == {"batch"}
    assert kube.condition("batch", kind="DisruptionTarget")["reason"] == "PreemptionByScheduler"
    assert nomination(kube, "urgent") == "node"
    wait_told(kube, "urgent", "leave node node")
    assert daemon.metric("podyard_preempted_pods_total") == 1
    assert daemon.metric("podyard_pending_pods", reason="WaitingForPreemption") == 1

    # A nomination that is in vain is withdrawn, and the next one adds no victim.
    kube.patch(node_manifest(), {"spec": {"unschedulable": True}})
    wait_for(lambda: not nomination(kube, "urgent"), "the nomination to be withdrawn")
    kube.patch(node_manifest(), {"spec": {"unschedulable": False}})
    wait_for(lambda: nomination(kube, "urgent"), "a new nomination")

    # While paused nobody is evicted.
    assert daemon.request("/v1/pause", {})[0] == 200
    kube.create(urgent("second", "1"))
    kube.delete(pod_path("batch"))
    wait_for(lambda: daemon.metric("podyard_pending_pods") == 3, "the daemon to see the pod")
    assert not terminating(kube)
    daemon.request("/v1/resume", {})
    assert kube.wait_bound("urgent") == "node"
    (last_resort,) = wait_for(lambda: terminating(kube), "the budget to give way")
    assert last_resort.startswith("web-")
    assert kube.node_of("small") is None


@pytest.fixture
def precious_pod(kube, proxy):
    """A bound pod whose deletion is refused, as by an admission policy."""
    kube.create(pod_manifest("kept", nodeName="node"))
    proxy.choose = lambda call: call[1:3] == ("DELETE", pod_path("kept")) and Fault(422)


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
    wait_told(kube, "urgent", "injected")

    with without_the_right_to_delete(kube):
        assert "may not delete pods" in daemon.wait_logged("preemption is off")[0]["why"]
        wait_told(kube, "urgent", "Preemption is off: podyard may not delete pods")
    assert not terminating(kube)
    assert kube.condition("other", kind="DisruptionTarget") is None
    times = [datetime.fromisoformat(each["time"]) for each in daemon.logged("preemption failed")]
    assert all((after - before).total_seconds() > 0.4 for before, after in pairwise(times))


@pytest.mark.usefixtures("precious_pod")
def test_another_victim_is_chosen_after_a_refusal(kube, podyard):
    kube.create_many([HIGH, node_manifest(cpu="1"), node_manifest("second", "1")])
    kube.create_many([pod_manifest("other", nodeName="second"), urgent("urgent", "1")])
    daemon = podyard.run()
    assert wait_for(lambda: terminating(kube), "an eviction") == {"other"}
    assert len(daemon.logged("preemption failed")) == 1


def test_nobody_is_evicted_for_a_pod_or_gang_whose_bind_would_be_refused(kube, podyard, proxy):
    proxy.choose = lambda call: call.path == pod_path("barred-2") + "/binding" and Fault(422)
    kube.create_many([HIGH, node_manifest(cpu="3"), pod_manifest("low", "3", nodeName="node")])
    kube.create(urgent("barred-2", "1"))
    podyard.run()
    wait_told(kube, "barred-2", "injected")
    kube.delete(pod_path("barred-2"))

    kube.create_many(gang("barred", 3, priorityClassName="high"))
    wait_told(kube, "barred-2", "injected")
    wait_told(kube, "barred-0", "injected")
    assert not terminating(kube)
    assert kube.condition("low", kind="DisruptionTarget") is None


def test_a_gang_that_only_waits_for_a_volume_gives_way_and_is_not_deleted(kube, podyard):
    kube.create_many([HIGH, node_manifest(cpu="2"), storage_class(), claim("data")])
    kube.create_many([gang("disk", 2)[0], gang("disk", 2, volumes=mounts("data"))[1]])
    podyard.run()
    wait_for(lambda: kube.events("disk-1", reason="WaitingForVolume"), "a volume to be asked for")
    kube.create(urgent("urgent", "2"))
    assert kube.wait_bound("urgent") == "node"
    for name in ("disk-0", "disk-1"):
        wait_told(kube, name, "Its gang needs 2")


def test_a_large_gangs_nominations_are_written_and_cleared_in_batches(kube, podyard):
    size = 100
    kube.create_many([HIGH, node_manifest(cpu=str(size))])
    kube.create(pod_manifest("low", str(size), nodeName="node"))
    members = kube.create_many(gang("big", size, priorityClassName="high"))
    names = [each["metadata"]["name"] for each in members]
    daemon = podyard.run()

    wait_for(lambda: terminating(kube) and all(nomination(kube, n) for n in names), "nominations")
    kube.patch(node_manifest(), {"spec": {"unschedulable": True}})
    wait_for(lambda: not any(nomination(kube, n) for n in names), "their withdrawal")
    assert daemon.metric("podyard_jobs_total", queue="preempt", result="done") < 10


def test_a_dry_run_stops_counting_on_the_victims_of_a_pod_that_has_gone(kube, podyard):
    middle = HIGH | {"metadata": {"name": "middle"}, "value": 50}
    kube.create_many([HIGH, middle, node_manifest("a", "1"), node_manifest("b", "1")])
    kube.create(pod_manifest("middle", nodeName="a", priorityClassName="middle"))
    kube.create(pod_manifest("low", nodeName="b"))
    first = kube.create(urgent("first", "1", nodeSelector={"kubernetes.io/hostname": "a"}))
    daemon = podyard.run("--dry-run")
    daemon.wait_logged("would preempt")
    kube.delete(first)
    time.sleep(1)
    kube.create(urgent("second", "1"))
    wait_for(lambda: len(daemon.logged("would preempt")) == 2, "the second preemption")
    assert [each["victims"] for each in daemon.logged("would preempt")] == [
        "default/middle",
        "default/low",
    ]
