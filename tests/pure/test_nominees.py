"""Room that another scheduler has nominated a pod for."""

import pytest
from msgspec.structs import replace

from podyard.scheduler.state.cluster import AllocationKind
from tests.builders import container, node, pod
from tests.pure.yard import HOST, affinity, engine_with, member_of, selecting, settle, spread

WEB = {"app": "web"}
PORT = {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}


def nominee(cpu="2", on="node", priority=10, **fields):
    status = {"nominatedNodeName": on}
    return pod("theirs", cpu, priority=priority, schedulerName="other", status=status, **fields)


@pytest.mark.parametrize(("priority", "placed"), [(0, False), (10, False), (11, True)])
def test_only_a_higher_priority_takes_the_room(priority, placed):
    engine = engine_with([node(cpu="2")], [nominee(), pod("ours", priority=priority)])
    assert bool(settle(engine)) == placed
    assert placed or "another scheduler nominated" in engine.wait_of("ours").message


@pytest.mark.parametrize(
    "change",
    [{"nominated_node": ""}, {"nominated_node": "b"}, {"node": "b"}, {"terminating": True}, None],
)
def test_the_room_is_given_out_once_the_nominee_no_longer_wants_it(change):
    engine = engine_with([node(cpu="2")], [nominee(), pod("ours")])
    assert not settle(engine)
    if change:
        engine.observe(replace(nominee(), **change))
    else:
        engine.forget(nominee())
    assert settle(engine) == {"ours": "node"}


def test_a_nominee_that_is_bound_counts_once():
    engine = engine_with([node(cpu="3")], [nominee(), pod("a"), pod("b")])
    engine.observe(replace(nominee(), node="node"))
    assert settle(engine) == {"a": "node"}


def test_a_run_of_alike_pods_stops_where_the_priority_falls():
    pods = [nominee(), pod("high", priority=11), pod("low")]
    assert settle(engine_with([node(cpu="3")], pods)) == {"high": "node"}


def test_a_nominee_is_never_an_affinity_partner():
    pods = [nominee(labels=WEB), pod("ours", **affinity(near=[selecting(WEB, HOST)]))]
    assert not settle(engine_with([node()], pods))


def test_victims_make_room_for_the_nominee_too():
    running = [pod(f"low-{i}", nodeName="node") for i in range(4)]
    engine = engine_with([node()], [*running, nominee(), pod("ours", priority=5)])
    settle(engine)
    assert len(engine.cluster.doomed) == 3


def test_nobody_is_evicted_for_room_that_the_nominee_would_take():
    pods = [pod("low", "2", nodeName="node"), nominee(), pod("ours", priority=5)]
    engine = engine_with([node(cpu="2")], pods)
    assert not settle(engine)
    assert not engine.cluster.doomed


def test_our_nomination_and_our_claim_give_way_to_a_nominee():
    pods = [pod("low", "2", nodeName="node"), pod("ours", "2", priority=5), pod("small")]
    engine = engine_with([node(cpu="2"), node("b", "1")], pods)
    assert settle(engine) == {"ours": "node", "small": "b"}
    engine.observe(nominee())
    settle(engine)
    assert "ours" not in engine.cluster.allocations
    assert engine.still_allowed("small")
    engine.observe(nominee(on="b"))
    assert not engine.still_allowed("small")


def test_a_gang_waits_for_the_nominee():
    members = [pod(f"m{i}", metadata=member_of("g", 3)) for i in range(3)]
    engine = engine_with([node()], [nominee(), *members])
    assert not settle(engine)
    assert "2 would fit" in engine.wait_of("m0").message
    engine.forget(nominee())
    assert len(settle(engine)) == 3


def test_a_guest_is_not_kept_from_its_own_room_and_counts_once():
    engine = engine_with([node(cpu="3")])
    engine.cluster.guests.add("theirs")
    engine.observe(nominee())
    engine.observe(pod("ours"))
    assert settle(engine) == {"theirs": "node", "ours": "node"}
    assert engine.cluster.allocations["theirs"].kind is AllocationKind.HOLD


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
    engine = engine_with([node()], [nominee("1", **theirs), pod("ours", **ours)])
    assert not settle(engine)
    engine.forget(nominee())
    assert settle(engine) == {"ours": "node"}


def test_a_pod_keeps_off_the_nodes_of_many_nominees_until_there_are_fewer():
    other_port = {"containers": [container(ports=[{"containerPort": 81, "hostPort": 81}])]}
    names = [f"n{i}" for i in range(17)]
    theirs = [replace(nominee(on=name, **other_port), uid=name) for name in names]
    engine = engine_with(map(node, names), [*theirs, pod("ours", **PORT)])
    assert not settle(engine)
    engine.forget(theirs[0])
    assert settle(engine)
