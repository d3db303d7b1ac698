"""Capacity that another scheduler has nominated a pod for."""

import pytest
from msgspec.structs import replace

from podyard.scheduler.values.allocation import AllocationKind
from tests.builders import container, node, pod
from tests.pure.test_volumes import bound, decoded
from tests.pure.yard import HOST, affinity, member_of, scheduler_with, selecting, settle, spread
from tests.storage_builders import DRIVER, csi_node, mounts

WEB = {"app": "web"}
PORT = {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}


def nominee(cpu="2", on="node", priority=10, **fields):
    status = {"nominatedNodeName": on}
    return pod("theirs", cpu, priority=priority, schedulerName="other", status=status, **fields)


@pytest.mark.parametrize(("priority", "placed"), [(0, False), (10, False), (11, True)])
def test_only_a_higher_priority_takes_the_capacity(priority, placed):
    scheduler = scheduler_with([node(cpu="2")], [nominee(), pod("ours", priority=priority)])
    assert bool(settle(scheduler)) == placed
    assert placed or "another scheduler nominated" in scheduler.view.why_waiting("ours").message


@pytest.mark.parametrize(
    "change",
    [{"nominated_node": ""}, {"nominated_node": "b"}, {"node": "b"}, {"terminating": True}, None],
)
def test_the_capacity_is_given_out_once_the_nominee_no_longer_wants_it(change):
    scheduler = scheduler_with([node(cpu="2")], [nominee(), pod("ours")])
    assert not settle(scheduler)
    if change:
        scheduler.observe(replace(nominee(), **change))
    else:
        scheduler.forget(nominee())
    assert settle(scheduler) == {"ours": "node"}


def test_a_nominee_that_is_bound_counts_once():
    scheduler = scheduler_with([node(cpu="3")], [nominee(), pod("a"), pod("b")])
    scheduler.observe(replace(nominee(), node="node"))
    assert settle(scheduler) == {"a": "node"}


def test_a_run_of_equivalent_pods_stops_where_the_priority_falls():
    pods = [nominee(), pod("high", priority=11), pod("low")]
    assert settle(scheduler_with([node(cpu="3")], pods)) == {"high": "node"}


def test_a_nominee_is_never_an_affinity_partner():
    pods = [nominee(labels=WEB), pod("ours", **affinity(near=[selecting(WEB, HOST)]))]
    assert not settle(scheduler_with([node()], pods))


def test_victims_free_capacity_for_the_nominee_too():
    running = [pod(f"low-{i}", nodeName="node") for i in range(4)]
    scheduler = scheduler_with([node()], [*running, nominee(), pod("ours", priority=5)])
    settle(scheduler)
    assert len(scheduler._cluster.pending_eviction) == 3


def test_nobody_is_evicted_for_capacity_that_the_nominee_would_take():
    pods = [pod("low", "2", nodeName="node"), nominee(), pod("ours", priority=5)]
    scheduler = scheduler_with([node(cpu="2")], pods)
    assert not settle(scheduler)
    assert not scheduler._cluster.pending_eviction


def test_our_nomination_and_our_allocation_give_way_to_a_nominee():
    pods = [pod("low", "2", nodeName="node"), pod("ours", "2", priority=5), pod("small")]
    scheduler = scheduler_with([node(cpu="2"), node("b", "1")], pods)
    assert settle(scheduler) == {"ours": "node", "small": "b"}
    scheduler.observe(nominee())
    settle(scheduler)
    assert "ours" not in scheduler._cluster.allocations
    assert scheduler.still_allowed("small")
    scheduler.observe(nominee(on="b"))
    assert not scheduler.still_allowed("small")


def test_a_gang_waits_for_the_nominee():
    members = [pod(f"m{i}", metadata=member_of("g", 3)) for i in range(3)]
    scheduler = scheduler_with([node()], [nominee(), *members])
    assert not settle(scheduler)
    assert "2 would fit" in scheduler.view.why_waiting("m0").message
    scheduler.forget(nominee())
    assert len(settle(scheduler)) == 3


def test_an_extender_pod_is_not_kept_from_its_own_capacity_and_counts_once():
    scheduler = scheduler_with([node(cpu="3")])
    scheduler._cluster.extender_pods.add("theirs")
    scheduler.observe(nominee())
    scheduler.observe(pod("ours"))
    assert settle(scheduler) == {"theirs": "node", "ours": "node"}
    assert scheduler._cluster.allocations["theirs"].kind is AllocationKind.EXTENDER_OFFER


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (PORT, PORT),
        ({"labels": WEB}, affinity(apart=[selecting(WEB, HOST)])),
        (affinity(apart=[selecting(WEB, HOST)]), {"labels": WEB}),
        ({"labels": WEB}, {"labels": WEB, **spread(WEB, HOST, minDomains=2)}),
    ],
)
def test_the_node_must_suit_the_pod_beside_the_nominee(theirs, ours):
    scheduler = scheduler_with([node()], [nominee("1", **theirs), pod("ours", **ours)])
    assert not settle(scheduler)
    scheduler.forget(nominee())
    assert settle(scheduler) == {"ours": "node"}


def test_many_nominees_with_other_ports_keep_a_pod_off_no_node():
    other_port = {"containers": [container(ports=[{"containerPort": 81, "hostPort": 81}])]}
    names = [f"n{i}" for i in range(17)]
    theirs = [replace(nominee(on=name, **other_port), uid=name) for name in names]
    assert settle(scheduler_with(map(node, names), [*theirs, pod("ours", **PORT)]))


def test_a_pod_keeps_off_the_nodes_of_many_clashing_nominees_until_one_goes():
    names = [f"n{i}" for i in range(18)]
    theirs = [replace(nominee(on=name, **PORT), uid=name) for name in names]
    scheduler = scheduler_with(map(node, names), [*theirs, pod("ours", **PORT)])
    assert not settle(scheduler)
    scheduler.forget(theirs[0])
    assert settle(scheduler) == {"ours": "n0"}


@pytest.mark.parametrize(("limit", "placed"), [(1, False), (2, True)])
def test_the_disks_of_many_nominees_count_only_against_the_nodes_limits(limit, placed):
    names = [f"n{i}" for i in range(17)]
    manifests = [each for name in (*names, "ours") for each in bound(name)]
    manifests += [csi_node(name, {DRIVER: limit}) for name in names]
    theirs = [replace(nominee(on=name, volumes=mounts(name)), uid=name) for name in names]
    stored = [*map(node, names), *map(decoded, manifests)]
    scheduler = scheduler_with(stored, [*theirs, pod("ours", volumes=mounts("ours"))])
    assert bool(settle(scheduler)) == placed
