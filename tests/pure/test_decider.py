"""No fault in handling one pod stops the decisions for the rest."""

import pytest

from podyard.scheduler.filters import registry
from podyard.scheduler.queue.freed_capacity import FreedCapacity
from podyard.scheduler.state.shares import Shares
from tests.builders import pod_manifest
from tests.pure.leader import Leader, crowd, in_a_loop, pool
from tests.pure.yard import member_of


def failing(original, is_bad):
    def call(*arguments):
        if is_bad(*arguments):
            raise OverflowError("too vast")
        return original(*arguments)

    return call


@pytest.mark.parametrize("where", ["a rule", "its share", "its taker", "its gang's binder"])
@in_a_loop
async def test_a_pod_that_cannot_be_handled_is_set_aside_until_it_can(tmp_path, monkeypatch, where):
    bad = crowd("bad", 2, priority=9)
    for pod in bad if where == "its gang's binder" else ():
        pod["metadata"] = pod["metadata"] | member_of("gang", 2)
    leader = Leader(tmp_path, [pool("a"), *bad, *crowd("good", 2)])
    owner, name, is_bad = {
        "a rule": (registry, "select_node", lambda _, pod: pod.namespace == "bad"),
        "its share": (Shares, "weighted", lambda _, namespace: namespace == "bad"),
        "its taker": (leader.binder, "take", lambda allocation: allocation.pod.namespace == "bad"),
        "its gang's binder": (
            leader.binder,
            "vet",
            lambda allocation: allocation.pod.namespace == "bad",
        ),
    }[where]
    monkeypatch.setattr(owner, name, failing(getattr(owner, name), is_bad))
    async with leader:
        await leader.wait_bound("good-0", "good-1")
        await leader.wait_told("bad-1", "OverflowError: too vast")
        assert not leader.allocations
        monkeypatch.undo()
        await leader.wait_bound("bad-0", "bad-1")


@in_a_loop
async def test_a_parked_pod_that_cannot_be_woken_stops_no_other(tmp_path, monkeypatch):
    running = pod_manifest("running", nodeName="a")
    async with Leader(tmp_path, [pool("a"), running, *crowd("bad", 1, "9")]) as leader:
        await leader.wait_told("bad-0", "Insufficient")
        monkeypatch.setattr(FreedCapacity, "could_help", failing(None, lambda *_: True))
        leader.delete("running")
        leader.show(pod_manifest("next"))
        await leader.wait_bound("next")
        assert not leader.scheduler.backed_off


@in_a_loop
async def test_the_time_without_giving_out_room_counts_unless_paused(tmp_path):
    async with Leader(tmp_path, [pool("a")]) as leader:
        leader.context.dispatcher.problem = "gone"
        await leader.wait_for(lambda: leader.metric("podyard_stalled_seconds") > 0.1)
        await leader.leadership.set_paused(True)
        assert leader.metric("podyard_stalled_seconds") == 0


@in_a_loop
async def test_it_is_ready_only_with_a_leader_and_a_worker(tmp_path):
    leader = Leader(tmp_path, [])
    assert leader.context.unready == ["no supervisor is leading at the moment"]
    async with leader:
        assert leader.context.unready == []
        leader.context.dispatcher.workers = 0
        assert leader.context.unready == ["no worker is running"]
