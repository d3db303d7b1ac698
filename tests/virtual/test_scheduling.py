"""Placing pods, and telling them why they wait."""

from collections import Counter

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import EVENTS, LEASES, PODS, pod_path
from tests.cluster.proxy import Fault
from tests.cluster.steps import (
    wait_told,
)
from tests.waiting import wait_for


def test_priority_then_age_and_capacity_is_used_as_it_appears(kube, podyard):
    kube.create({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 9,
                 "metadata": {"name": "high"}, "preemptionPolicy": "Never"})  # fmt: skip
    kube.create(node_manifest(cpu="4"))
    kube.create(pod_manifest("theirs", "3", schedulerName="default-scheduler", nodeName="node"))
    kube.create(pod_manifest("not-ours", "1m", schedulerName="default-scheduler"))
    kube.create(pod_manifest("z-older", "4"))
    kube.create(pod_manifest("a-younger", "4"))
    kube.create(pod_manifest("urgent", "4", priorityClassName="high"))
    podyard.run()
    for name in ("z-older", "a-younger", "urgent"):
        wait_told(kube, name, "Insufficient cpu")

    kube.delete(pod_path("theirs"), grace=600)
    kube.create(pod_manifest("small", "1"))
    kube.wait_bound("small")
    assert not kube.node_of("urgent"), "a terminating pod still holds its room"
    kube.set_phase("small", "Failed")
    kube.delete(pod_path("theirs"))
    kube.wait_bound("urgent")
    kube.set_phase("urgent", "Succeeded")
    kube.wait_bound("z-older")
    assert not kube.node_of("a-younger")
    assert not kube.node_of("not-ours")
    assert not kube.condition("not-ours")


def test_a_waiting_pod_tells_its_story_when_the_causes_change(kube, podyard):
    kube.create(node_manifest("small", "1"))
    kube.create(pod_manifest("big", "2"))
    podyard.run()
    condition = wait_told(kube, "big", "0/1 nodes are available: 1 Insufficient cpu.")
    assert (condition["status"], condition["reason"]) == ("False", "Unschedulable")

    kube.create(node_manifest("small-too", "1"))
    kube.create(pod_manifest("later", "2"))
    wait_told(kube, "later", "2 Insufficient cpu")
    assert kube.condition("big") == condition, "a new count alone is not written"

    tainted = node_manifest("large", "2", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    kube.create(tainted)
    wait_told(kube, "big", "1 node(s) had untolerated taint gpu:NoSchedule")
    kube.patch(tainted, {"spec": {"taints": None}})
    assert kube.wait_bound("big") == "large"
    wait_for(lambda: kube.events("big", reason="Scheduled"), "the Scheduled event")
    reasons = Counter(event["reason"] for event in kube.events("big"))
    assert reasons == {"FailedScheduling": 2, "Scheduled": 1}


def test_a_cause_that_has_passed_leaves_the_message(kube, podyard):
    kube.create(node_manifest(cpu="1"))
    kube.create(pod_manifest("resident", nodeName="node"))
    kube.create(pod_manifest("hungry", requests={"memory": "1Ti"}))
    podyard.run()
    wait_told(kube, "hungry", ": 1 Insufficient cpu, 1 Insufficient memory.")
    kube.delete(pod_path("resident"))
    wait_told(kube, "hungry", ": 1 Insufficient memory.")


def test_a_refused_pod_gives_up_its_capacity_and_is_tried_again(kube, podyard, proxy):
    proxy.choose = lambda call: call.path == pod_path("refused") + "/binding" and Fault(422)
    kube.create(node_manifest(cpu="4"))
    kube.create(pod_manifest("refused", "4"))
    kube.create(pod_manifest("next", "4"))
    podyard.run()
    assert kube.wait_bound("next") == "node"
    kube.delete(pod_path("next"))
    assert wait_told(kube, "refused", "injected")["reason"] == "SchedulerError"
    proxy.choose = lambda call: None
    assert kube.wait_bound("refused") == "node"


def test_a_dry_run_explains_and_writes_nothing(kube, podyard):
    kube.create(node_manifest(cpu="4"))
    kube.create(pod_manifest("first", "3"))
    kube.create(pod_manifest("second", "3"))
    before = kube.list(PODS)
    daemon = podyard.run("--dry-run")

    assert [(r["pod"], r["node"]) for r in daemon.wait_logged("would bind")] == [
        ("default/first", "node")
    ]
    assert "1 Insufficient cpu" in daemon.wait_logged("waiting")[0]["why"]
    assert daemon.stop() == 0
    assert kube.list(PODS) == before
    assert not kube.list(EVENTS)
    assert not kube.list(LEASES, fieldSelector="metadata.name=podyard")


def test_a_backlog_fills_the_cluster_exactly_and_each_pod_gets_one_event(kube, podyard):
    kube.create_many(
        node_manifest(f"node-{i}", "100", allocatable={"pods": "200"}) for i in range(11)
    )
    kube.create_many(pod_manifest(f"pod-{i}") for i in range(1100))  # more than a page
    daemon = podyard.run(threadiness=2)

    assert set(Counter(kube.wait_all_bound(60).values()).values()) == {100}
    wait_for(lambda: len(kube.list(EVENTS)) >= 1100, "the events", 60)
    events = kube.list(EVENTS)
    assert {event["reason"] for event in events} == {"Scheduled"}
    assert len({event["involvedObject"]["uid"] for event in events}) == len(events)
    assert daemon.metric("podyard_binds_total", result="bound") == 1100
    assert daemon.metric("podyard_jobs_total", queue="bind") < 200
    assert daemon.metric("podyard_resets_total") == 0
