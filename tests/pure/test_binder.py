"""What the binders do about binds that hang or are refused, and about pods that get in the way."""

import pytest

from podyard.daemon.binding import binder, throttle
from podyard.kube.errors import error_from
from podyard.workers.tasks.bind import Failure
from tests.builders import pod_manifest
from tests.pure.leader import HANG, REFUSED, Leader, crowd, in_a_loop, pool
from tests.pure.yard import member_of


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(throttle, "_OVERDUE_SECONDS", 0.05)
    for name in ("_SLOW_JOB", "_THROTTLED_GAP", "_REVIEW_SECONDS"):
        monkeypatch.setattr(binder, name, 0.02)


def foreign(cpu, **fields):
    return pod_manifest("foreign", cpu, schedulerName="other", **fields)


@pytest.mark.parametrize("namespaces", [1, 4])
@pytest.mark.parametrize("fate", [HANG, REFUSED], ids=["hang", "refused"])
@in_a_loop
async def test_namespaces_whose_binds_are_stuck_leave_the_slots_to_the_rest(
    tmp_path, fate, namespaces
):
    bad = [f"bad{n}" for n in range(namespaces)]
    stuck = [pod for name in bad for pod in crowd(name, 2000 // namespaces, priority=9)]
    leader = Leader(tmp_path, [pool("a", "100"), *stuck, *crowd("good", 100)])
    leader.fate = lambda binding: fate if binding.pod.namespace in bad else None
    leader.unwritable = dict.fromkeys(bad, fate)
    async with leader:
        await leader.wait_bound(*(f"good-{n}" for n in range(100)))
        await leader.wait_for(lambda: leader.metric("podyard_throttled_namespaces") == namespaces)
        assert leader.binder.room
        if namespaces == 1:
            assert leader.metric("podyard_binds_in_flight") <= 1024
            await leader.wait_told("bad0-1999", "Binds in namespace bad0 hang or are refused")


@in_a_loop
async def test_a_throttled_namespace_gets_all_its_pods_tried_and_recovers(tmp_path):
    leader = Leader(tmp_path, [pool("a"), *crowd("bad", 400)])
    leader.fate = lambda binding: None if binding.pod.name == "bad-399" else REFUSED
    async with leader:
        await leader.wait_bound("bad-399")
        assert "throttled" in {task.queue for task, _ in leader.jobs}
        leader.fate = lambda binding: None
        await leader.wait_bound(*(f"bad-{n}" for n in range(400)))
        assert not leader.context.throttle.is_suspect("bad")
        assert leader.context.throttle.slots_used == 0


@in_a_loop
async def test_a_healthy_namespace_gets_whole_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(throttle, "_OVERDUE_SECONDS", 60)
    async with Leader(tmp_path, [pool("a"), *crowd("good", 1500)]) as leader:
        await leader.wait_bound(*(f"good-{n}" for n in range(1500)))
        assert {task.queue for task, _ in leader.jobs} == {"bind"}
        assert max(len(bindings) for _, bindings in leader.jobs) == 64


@in_a_loop
async def test_no_namespace_is_blamed_for_a_rate_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(throttle, "_OVERDUE_SECONDS", 60)
    leader = Leader(tmp_path, [pool("a"), *crowd("good", 100)])
    leader.fate = lambda binding: Failure(429, "slow down", 0)
    async with leader:
        await leader.wait_for(lambda: sum(len(bindings) for _, bindings in leader.jobs) > 200)
        assert not leader.context.throttle.is_suspect("good")


@pytest.mark.parametrize("how", ["lands", "grows", "is nominated"])
@in_a_loop
async def test_a_queued_bind_is_called_back_when_another_pod_takes_its_room(tmp_path, how):
    before = [foreign("1", nodeName="a")] if how == "grows" else []
    leader = Leader(tmp_path, [pool("a"), *before, pod_manifest("ours", "3")])
    leader.thawed.clear()
    async with leader:
        await leader.wait_for(lambda: leader.jobs)
        if how == "is nominated":
            leader.show(foreign("2", status={"nominatedNodeName": "a"}))
        else:
            leader.show(foreign("2", nodeName="a"))
        await leader.wait_told("ours", "0/1 nodes")
        leader.thawed.set()
        leader.show(pool("b"))
        assert await leader.wait_bound("ours") == "b"


@in_a_loop
async def test_a_queued_bind_stands_if_the_newcomer_fits_beside_it(tmp_path):
    leader = Leader(tmp_path, [pool("a"), pod_manifest("ours", "3")])
    leader.thawed.clear()
    async with leader:
        await leader.wait_for(lambda: leader.jobs)
        leader.show(foreign("1", nodeName="a"))
        leader.context.arrivals.announce()
        leader.thawed.set()
        await leader.wait_bound("ours")
        assert len(leader.jobs) == 1


@pytest.mark.parametrize("stage", ["rehearse", "bind"])
@in_a_loop
async def test_no_part_of_a_gang_is_bound_once_one_of_its_nodes_has_filled(tmp_path, stage):
    members = [pod_manifest(name, "4", metadata=member_of("gang", 2)) for name in ("m0", "m1")]
    leader = Leader(tmp_path, [pool("a"), pool("b"), *members])
    leader.thawed.clear()
    async with leader:
        await leader.wait_for(lambda: leader.jobs)
        if stage == "bind":
            leader.thawed.set()
            leader.thawed.clear()
            await leader.wait_for(lambda: len(leader.jobs) == 2)
        leader.show(foreign("4", nodeName="a"))
        if stage == "bind":
            await leader.wait_for(lambda: not leader.allocations)
        leader.thawed.set()
        await leader.wait_told("m0", "would fit")
        assert (leader.node_of("m0"), leader.node_of("m1"), leader.allocations) == (None, None, {})


@pytest.mark.parametrize("metadata", [{}, member_of("gang", 2)], ids=["pods", "gang"])
@in_a_loop
async def test_a_node_that_refused_a_bind_is_tried_last(tmp_path, metadata):
    pods = [pod_manifest(name, metadata=metadata) for name in ("m0", "m1")]
    leader = Leader(tmp_path, [pool("a"), pool("b"), *pods])
    leader.fate = lambda binding: REFUSED if binding.node == "a" else None
    async with leader:
        assert await leader.wait_bound("m0", "m1") == "b"


@pytest.mark.parametrize(
    ("problem", "outdated"),
    [
        ('metadata.uid: Invalid value: \\"1-2\\": field is immutable', True),
        ("metadata.annotations: Too long", False),
    ],
)
def test_a_later_pod_of_the_same_name_makes_a_patch_outdated(problem, outdated):
    body = f'{{"message": "Pod \\"a\\" is invalid: {problem}"}}'
    assert error_from(422, {}, body.encode()).outdated == outdated
