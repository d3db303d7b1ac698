"""A pod has its job's identity, age and marks, in whichever order it and its Job are seen."""

import pytest
from msgspec.structs import replace

from podyard.model.job import Job
from podyard.model.meta import Owner
from podyard.scheduler.scheduler import Scheduler
from podyard.settings.schema import Settings
from tests.builders import node, pod

JOB = Job("train", "default", "train", 1, created=100.0)
HELD = replace(JOB, annotations={"podyard/hold": ""})
DASK = {"dask.org/cluster-name": "d", "pod-template-hash": "1f"}
VOLCANO = "scheduling.k8s.io/group-name"


def owned(name, kind="Job", owner="train", labels=None, **metadata):
    reference = {"kind": kind, "name": owner, "uid": owner, "controller": True}
    return pod(name, "1m", labels=labels, metadata={"ownerReferences": [reference], **metadata})


def seeing(*items):
    scheduler = Scheduler(Settings())
    scheduler.expect_jobs(True)
    for item in (node(allocatable={"pods": "2000"}), *items):
        scheduler.observe(item)
    return scheduler


def placed(scheduler):
    return [each.pod.name for decision in iter(scheduler.schedule_one, None) for each in decision]


@pytest.mark.parametrize(
    ("items", "kind", "name"),
    [
        ([pod("p")], "Pod", "p"),
        ([pod("p", labels={"podyard/gang": "g"})], "Gang", "g"),
        ([owned("p", labels={"podyard/gang": "g"}), JOB], "Job", "train"),
        ([owned("p"), replace(JOB, controller=Owner("JobSet", "s", "s", True))], "JobSet", "s"),
        ([owned("p"), replace(JOB, controller=Owner("CronJob", "c", "c", True))], "Job", "train"),
        ([owned("p", "ReplicaSet", "web-1f", {"pod-template-hash": "1f"})], "Deployment", "web"),
        ([owned("p", "ReplicaSet", "d-worker-1f", DASK)], "DaskCluster", "d"),
        ([owned("p", "DaskJob", "d", DASK)], "DaskCluster", "d"),
        ([owned("p", "Run", "../(our plan) v1.2/é!")], "Run", "our-plan-v1.2-é"),
        ([pod("p", metadata={"annotations": {VOLCANO: "«?»"}})], "Gang", "unnamed"),
    ],
)
def test_a_job_is_the_topmost_owner_or_else_a_gang_or_else_a_pod(items, kind, name):
    workload = seeing(*items).view.pending["p"].workload
    assert (workload.kind, workload.name) == (kind, name)


def test_a_time_limit_counts_for_dasks_deployments_and_no_others():
    limit = {"podyard/time-limit": "1h"}
    pods = (owned("p", "ReplicaSet", "r", labels, annotations=limit) for labels in (DASK, {}))
    assert [each.lifetime.stated for each in pods] == [3600, None]


def test_a_jobs_marks_fill_in_for_the_pods_and_follow_a_change():
    marks = {"podyard/user": "ann", "podyard/nice": "-3", "podyard/preemptible": "false"}
    job = replace(JOB, annotations=marks, labels={"kueue.x-k8s.io/queue-name": "q"})
    scheduler = seeing(owned("a"), job, owned("b", annotations={"podyard/user": "bo"}))
    a, b = (scheduler.view.pending[uid].workload for uid in "ab")
    assert (a.user, a.nice, a.preemptible, a.queue, a.submitted) == ("ann", -3, False, "q", 100)
    assert b == replace(a, user="bo")
    scheduler.observe(replace(owned("a"), node="node"))
    scheduler.observe(JOB)
    assert scheduler.view.bound["a"].workload.user == ""


def test_a_pod_that_is_seen_before_its_job_does_not_slip_past_a_hold():
    scheduler = seeing(owned("a"))
    assert placed(scheduler) == []
    scheduler.observe(HELD)
    assert placed(scheduler) == []
    assert scheduler.view.why_waiting("a").reason == "Held"
    scheduler.forget(HELD)  # its pods are about to be collected
    assert placed(scheduler) == []
    scheduler.observe(JOB)
    assert placed(scheduler) == ["a"]


def test_a_pod_goes_on_once_its_job_is_known_not_to_exist():
    scheduler = seeing(owned("a"))
    scheduler.stop_waiting_for_job(*scheduler.view.unseen_jobs)
    assert placed(scheduler) == ["a"]


def test_a_hold_reaches_every_pod_of_a_large_job_before_the_next_decision():
    assert placed(seeing(JOB, *(owned(f"p{n}") for n in range(1200)), HELD)) == []


def test_the_pods_of_another_kind_of_owner_have_the_age_of_the_oldest():
    pods = [replace(owned(f"p{n}", "PyTorchJob"), created=n) for n in (30, 10, 20)]
    scheduler = seeing(*pods)
    scheduler.update_queue()
    assert {each.workload.submitted for each in scheduler.view.pending.values()} == {10}
