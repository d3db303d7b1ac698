"""Taking over from a leader whose Bindings may still land."""

import pytest

from podyard.daemon.binding import binder, resets, stuck_record, takeover
from podyard.daemon.leader.leadership import Handover, StuckRecord
from podyard.workers.tasks.bind import Failure
from tests.builders import pod_manifest
from tests.pure.leader import HANG, REFUSED, Leader, crowd, in_a_loop, pool

HELD_BACK = "room held back for a pod that could not be reset"


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(takeover, "_PATIENCE", 0.1)
    monkeypatch.setattr(stuck_record, "_REVIEW_SECONDS", 0.02)
    monkeypatch.setattr(binder, "_THROTTLED_GAP", 0.02)
    monkeypatch.setattr(resets, "backoff", lambda *_: 0.05)


def on(node, name, cpu):
    return pod_manifest(name, cpu, nodeSelector={"pool": node})


@pytest.mark.parametrize("scheduler", ["podyard", "default-scheduler"])
@pytest.mark.parametrize("fate", [HANG, REFUSED], ids=["hang", "refused"])
@in_a_loop
async def test_a_pod_that_cannot_be_reset_holds_back_only_its_own_room(tmp_path, fate, scheduler):
    stuck = crowd("bad", 1, "3", nodeSelector={"pool": "a"}, schedulerName=scheduler, priority=-1)
    others = on("a", "large", "2"), on("a", "small", "1"), on("b", "elsewhere", "4")
    leader = Leader(tmp_path, [pool("a"), pool("b"), *stuck, *others], crashed=True)
    leader.unwritable = {"bad": fate}
    leader.fate = lambda binding: HANG if binding.pod.namespace == "bad" else None
    async with leader:
        await leader.wait_bound("small", "elsewhere")
        await leader.wait_told("large", "0/2 nodes")
        if scheduler != "podyard":
            await leader.wait_told("large", HELD_BACK)
        leader.delete("bad-0")
        await leader.wait_bound("large")


@in_a_loop
async def test_a_pod_that_cannot_be_reset_may_be_bound_in_its_own_room(tmp_path):
    leader = Leader(tmp_path, [pool("a"), pool("b"), *crowd("bad", 1, "4")], crashed=True)
    leader.unwritable = {"bad": REFUSED}
    async with leader:
        await leader.wait_bound("bad-0")
        leader.show(pod_manifest("next", "4"))
        await leader.wait_bound("next")


@in_a_loop
async def test_it_is_reported_and_keeps_a_handover_from_being_clean(tmp_path):
    stuck = crowd("bad", 1, "4", schedulerName="default-scheduler")
    leader, said = Leader(tmp_path, [pool("a"), *stuck], crashed=True), []
    leader.unwritable = {"bad": REFUSED}
    leader.context.on_unresettable.append(lambda pod, message: said.append((pod.name, message)))
    async with leader:
        await leader.wait_for(lambda: said)
        assert not await leader.binder.settle("stopping")
        assert said == [("bad-0", leader.context.unresettable["bad-0"])]
        assert "not here" in said[0][1]
        leader.unwritable.clear()
        await leader.wait_for(lambda: not leader.context.unresettable)
        assert await leader.binder.settle("stopping")


@in_a_loop
async def test_a_pod_too_large_for_any_write_holds_back_nothing(tmp_path):
    stuck = crowd("bad", 1, "4", schedulerName="default-scheduler")
    leader = Leader(tmp_path, [pool("a"), *stuck, pod_manifest("next", "4")], crashed=True)
    leader.unwritable = {"bad": Failure(500, "etcdserver: request is too large", 0)}
    async with leader:
        await leader.wait_bound("next")


@pytest.mark.parametrize("count", [2, 1500])
@in_a_loop
async def test_the_last_leaders_record_keeps_the_other_nodes_free(tmp_path, count):
    nodes = [pool("a", "1100"), pool("b", "1100")]
    first, records = Leader(tmp_path, [*nodes, *crowd("bad", count, "1")]), [StuckRecord()]

    async def record(stuck):
        records.append(stuck)

    first.leadership.record_stuck = record
    first.fate, first.unwritable = lambda binding: REFUSED, {"bad": REFUSED}
    async with first:
        pods = list(first.context.pods.items.values())
        await first.wait_for(lambda: all(records[-1].nodes_of(pod) == ("a",) for pod in pods))

    second = Leader(tmp_path, nodes, crashed=True)
    for pod in pods:  # at the versions that the record names
        second.context.pods.items[pod.uid] = pod
        second.scheduler.observe(pod)
    second.show(pod_manifest("whole-node", "1100", priority=1, preemptionPolicy="Never"))
    second.leadership.inherited, second.unwritable = records[-1], {"bad": REFUSED}
    second.fate = lambda binding: HANG if binding.pod.namespace == "bad" else None
    async with second:
        assert await second.wait_bound("whole-node") == "b"
        assert second.context.throttle.is_throttled("bad") == (count > 16)


@in_a_loop
async def test_a_pod_whose_room_another_scheduler_took_is_reset_too(tmp_path):
    foreign = pod_manifest("foreign", "4", schedulerName="other", nodeName="a")
    leader = Leader(tmp_path, [pool("a"), foreign, pod_manifest("ours", "4")], crashed=True)
    version = leader.context.pods.items["ours"].version
    async with leader:
        await leader.wait_for(lambda: leader.context.pods.items["ours"].version > version)


@in_a_loop
async def test_a_mark_that_the_watch_never_reaches_is_not_waited_for_or_passed_on(tmp_path):
    leader = Leader(tmp_path, [pool("a"), pod_manifest()])
    leader.leadership.handover = Handover(True, 10**15)
    async with leader:
        await leader.wait_bound("pod")
        assert leader.leadership.handover == Handover(False)
