"""Evictions that meet errors, calls that hang, and a slow API server."""

import time

import pytest

from podyard.model.job import OUT_OF_TIME
from podyard.model.requeue import TRACKING
from podyard.model.submission import Submission, job_of
from podyard.text import timestamp
from tests.builders import node_manifest, pod_manifest
from tests.cluster.proxy import Fault
from tests.cluster.steps import HIGH, gang, terminating, urgent
from tests.job_steps import pod_of
from tests.waiting import wait_for

HANG = Fault(delay=11, drop=True)


def two_victims(kube):
    kube.create_many([HIGH, node_manifest("a", "1"), node_manifest("b", "1")])
    for node in "ab":
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": node, "uid": node}
        metadata = {"ownerReferences": [owner | {"controller": True}], "finalizers": [TRACKING]}
        kube.create(pod_manifest(f"low-{node}", nodeName=node, metadata=metadata))


def spoil_first_victim(proxy, fault, passed=0, seconds=10**6):
    """Spoil the deletions of the pod that is tried first, but for so many, and for so long."""
    tried = []

    def choose(call):
        if call.method == "DELETE":
            tried.append(call)
            is_due = len(tried) > passed and call.at < tried[0].at + seconds
            return is_due and call.path == tried[0].path and fault
        return None

    proxy.choose = choose
    return lambda: tried[0].path.rpartition("/")[2]


def test_a_brief_error_after_the_dry_run_costs_no_second_victim(kube, podyard, proxy):
    two_victims(kube)
    first = spoil_first_victim(proxy, Fault(503), passed=1, seconds=10)
    podyard.run()
    kube.create(urgent("urgent", "1"))
    time.sleep(60)
    assert terminating(kube) == {first()}


def test_a_marked_victim_stays_once_another_has_gone_in_its_place(kube, podyard, proxy):
    two_victims(kube)
    first = spoil_first_victim(proxy, Fault(503), passed=1, seconds=90)
    podyard.run()
    kube.create(urgent("urgent", "1"))
    time.sleep(120)
    assert terminating(kube) == {"low-a", "low-b"} - {first()}
    assert kube.pod(first())["metadata"]["finalizers"] == [TRACKING]


def test_another_victim_is_chosen_if_a_deletion_hangs(kube, podyard, proxy):
    two_victims(kube)
    first = spoil_first_victim(proxy, HANG)
    podyard.run()
    kube.create(urgent("urgent", "1"))
    assert wait_for(lambda: terminating(kube), "an eviction", 30) == {"low-a", "low-b"} - {first()}


def test_victims_whose_deletions_hang_do_not_stop_other_preemptions(kube, podyard, proxy):
    kube.create_many([HIGH, node_manifest("well", "1", labels={"pool": "well"})])
    kube.create(pod_manifest("low", nodeName="well"))
    for name in ("sick", "t0", "t1", "t2", "t3"):
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    proxy.choose = lambda call: call.method == "DELETE" and "/sick/" in call.path and HANG
    for n in range(8):
        kube.create(node_manifest(f"n{n}", "1", labels={"pool": "sick"}))
        kube.create(pod_manifest(f"low-{n}", nodeName=f"n{n}", metadata={"namespace": "sick"}))
        place = {"nodeSelector": {"pool": "sick"}, "metadata": {"namespace": f"t{n // 2}"}}
        kube.create(urgent(f"u{n}", "1", **place))
    podyard.run()
    time.sleep(5)
    kube.create(urgent("bystander", "1", nodeSelector={"pool": "well"}))
    wait_for(lambda: "low" in terminating(kube), "the bystander's victim", 30)


def test_a_large_gang_preempts_on_a_slow_server_and_tries_each_bind_once(kube, podyard, proxy):
    size = 200
    kube.create_many([HIGH, node_manifest(cpu=str(size), allocatable={"pods": "1000"})])
    kube.create(pod_manifest("low", str(size), nodeName="node"))
    kube.create_many(gang("big", size, priorityClassName="high"))
    proxy.choose = lambda call: "/pods/" in call.path and call.method != "GET" and Fault(delay=0.9)
    podyard.run()
    wait_for(lambda: "deletionTimestamp" in kube.pod("low")["metadata"], "the eviction", 60)
    assert sum(call.is_bind for call in proxy.calls) < 1.5 * size


def test_stuck_pods_whose_deletions_hang_do_not_keep_others_from_going(kube, podyard, proxy):
    kube.create(node_manifest(cpu="1"))
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "sick"}})
    kube.create_many(pod_manifest(f"p{n}", "9", metadata={"namespace": "sick"}) for n in range(40))
    proxy.choose = lambda call: call.method == "DELETE" and "/sick/" in call.path and HANG
    podyard.run(monitor={"stuckAfter": "1s", "deleteStuck": True})
    wait_for(lambda: any(call.method == "DELETE" for call in proxy.calls), "the first deletion")
    huge = kube.create(pod_manifest("huge", "9"))
    wait_for(lambda: kube.get(huge) is None, "the other namespace's pod to be deleted", 20)


def test_evictions_that_are_being_retried_leave_their_slots_to_others(kube, podyard, proxy):
    kube.create_many(
        [HIGH, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "sick"}}]
    )
    for pool, namespace in ("s0", "sick"), ("s1", "sick"), ("well", "default"):
        kube.create(node_manifest(pool, "1", labels={"pool": pool}))
        kube.create(pod_manifest(f"on-{pool}", nodeName=pool, metadata={"namespace": namespace}))
    marked = set()

    def fail_after_the_mark(call):
        if call.method == "PATCH":
            path = call.path.removesuffix("/status")
            (marked.discard if "dryRun" in call.query else marked.add)(path)
        return (
            call.method == "DELETE" and "/sick/" in call.path and call.path in marked and Fault(500)
        )

    proxy.choose = fail_after_the_mark
    podyard.run().wait_scheduling()
    kube.create_many(urgent(pool, "1", nodeSelector={"pool": pool}) for pool in ("s0", "s1"))
    time.sleep(3)
    kube.create(urgent("bystander", "1", nodeSelector={"pool": "well"}))
    wait_for(lambda: "on-well" in terminating(kube), "the bystander's victim", 10)


def test_marks_that_hang_do_not_delay_another_namespaces_mark_of_its_limit(kube, podyard, proxy):
    kube.create(node_manifest(cpu="100"))
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "sick"}})
    podyard.run().wait_scheduling()
    started = {"status": {"phase": "Running", "startTime": timestamp()}}
    for namespace, count, limit in ("sick", 64, 20), ("default", 1, 25):
        job = kube.create(job_of(Submission(name="j", namespace=namespace, image="i", retries=2)))
        spec = pod_manifest(nodeName="node", activeDeadlineSeconds=limit)["spec"]
        for rank in range(count):
            kube.patch(kube.create(pod_of(job, rank) | {"spec": spec}), started, "status")
    proxy.choose = lambda call: call.method == "PATCH" and "/sick/" in call.path and HANG
    wait_for(lambda: kube.condition("j-0", kind=OUT_OF_TIME), "the mark", 25)


def gang_for_both_victims(kube, proxy, fault, seconds=10**6):
    """Create a gang of two, and spoil the status writes of the member that names no victims."""
    two_victims(kube)
    members = kube.create_many(gang("g", 2, priorityClassName="high"))
    names = [each["metadata"]["name"] for each in members]
    ends = time.monotonic() + seconds
    proxy.choose = lambda call: (
        call.path.endswith(f"/{names[1]}/status") and time.monotonic() < ends and fault
    )
    return names


@pytest.mark.parametrize("fault", [Fault(delay=5), Fault(503), HANG])
def test_no_victim_goes_before_each_member_is_nominated(kube, podyard, proxy, fault):
    names = gang_for_both_victims(kube, proxy, fault, seconds=40)
    podyard.run()
    wait_for(lambda: terminating(kube) == {"low-a", "low-b"}, "the evictions", 120)
    assert {kube.pod(name)["status"].get("nominatedNodeName") for name in names} == {"a", "b"}


def test_nobody_is_evicted_for_a_gang_with_a_member_that_cannot_be_nominated(kube, podyard, proxy):
    gang_for_both_victims(kube, proxy, Fault(403))
    podyard.run()
    time.sleep(120)
    assert not terminating(kube)


@pytest.mark.parametrize("member", ["g-0", "g-1"])
def test_a_gang_whose_nomination_always_conflicts_gives_its_room_back(kube, podyard, proxy, member):
    kube.create_many([HIGH, node_manifest("a", "1"), node_manifest("b", "1")])
    kube.create_many([pod_manifest("low", nodeName="a"), *gang("g", 2, priorityClassName="high")])
    proxy.choose = lambda call: call.path.endswith(f"/{member}/status") and Fault(409)
    podyard.run()
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the dry run")
    kube.create(pod_manifest("other"))
    assert wait_for(lambda: kube.node_of("other"), "the idle node to be used", 120) == "b"
    assert not terminating(kube)
