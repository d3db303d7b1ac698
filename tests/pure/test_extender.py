"""The extender's protocol, and how extender pods are judged."""

import json

import pytest

from podyard.daemon.api.extender import wire
from podyard.errors import BadInput
from podyard.scheduler.state.reservations import Reservations
from podyard.scheduler.values.allocation import AllocationKind
from podyard.scheduler.values.reservation import Reservation
from tests.builders import node, node_manifest, pod, pod_manifest
from tests.pure.yard import HOST, affinity, member_of, scheduler_with, selecting, settle

GPU = "nvidia.com/gpu"


def extender_pod(name, cpu="1", **fields):
    return pod(name, cpu, schedulerName="default-scheduler", **fields)


def add_extender_pods(scheduler, *pods):
    for each in pods:
        scheduler.add_extender_pod(each.uid)
        scheduler.observe(each)


def causes(scheduler, asking):
    """Return the cause of each node's rejection, by its name."""
    resolvable, unresolvable = scheduler.view.extender.rejections(
        asking, list(scheduler.view.nodes)
    )
    return resolvable | unresolvable


def scores(scheduler, asking):
    names = list(scheduler.view.nodes)
    return dict(zip(names, scheduler.view.extender.scores(asking, names), strict=True))


def worth_preempting(scheduler, asking, victims):
    return scheduler.view.extender.preemption_nodes(asking, victims)[0]


def body(**fields):
    return json.dumps(fields).encode()


@pytest.mark.parametrize("spell", [str, str.lower, str.upper])
def test_keys_may_be_in_any_case(spell):
    def spelled(**fields):
        return {spell(key): value for key, value in fields.items()}

    asking, victim = pod_manifest("asking"), pod_manifest("victim", metadata={"uid": "v"})
    offer = wire.read_offer(body(**spelled(Pod=asking, Nodes=None, NodeNames=["a"])))
    assert (offer.pod.name, offer.names) == ("asking", ["a"])
    nodes = spelled(items=[node_manifest("b")])
    assert wire.read_offer(body(**spelled(Pod=asking, Nodes=nodes, NodeNames=None))).names == ["b"]
    bind = spelled(PodName="p", PodNamespace="n", PodUID="u", Node="a")
    assert wire.read_bind(body(**bind)) == ("n", "p", "u", "a")
    for key, each in (("NodeNameToVictims", victim), ("NodeNameToMetaVictims", spelled(UID="v"))):
        by_node = {"Node-A": spelled(Pods=[each], NumPDBViolations=1)}
        _, victims = wire.read_preempt(body(**spelled(Pod=asking, **{key: by_node})))
        assert json.loads(wire.preempt_reply(victims)) == {
            "NodeNameToMetaVictims": {"Node-A": {"Pods": [{"UID": "v"}], "NumPDBViolations": 1}}
        }


def test_null_is_how_go_writes_an_empty_list_or_map():
    empty = {"metadata": {"creationTimestamp": None}, "spec": {"containers": None}, "status": {}}
    for asking in (empty, {}):
        offer = wire.read_offer(body(Pod=asking, Nodes={"metadata": {}, "items": None}))
        assert json.loads(wire.filter_reply(offer, {}, {}))["Nodes"] == {"items": []}
        assert causes(scheduler_with([node("a")]), offer.pod) == {}
    nodes = {"items": [node_manifest("a")]}
    assert wire.read_offer(body(Pod=empty, Nodes=nodes, NodeNames=[])).names == ["a"]
    by_node = {"a": None, "b": {"Pods": None}}
    _, victims = wire.read_preempt(body(Pod=empty, NodeNameToVictims=by_node))
    assert victims == {"b": ([], 0)}


def test_whole_nodes_go_back_whole():
    nodes = [node_manifest(name, somethingNew=[1]) for name in "abc"]
    offer = wire.read_offer(body(Pod=pod_manifest(), Nodes={"items": nodes}))
    assert json.loads(wire.filter_reply(offer, {"a": "full"}, {"c": "held"})) == {
        "Nodes": {"items": [nodes[1]]},
        "NodeNames": None,
        "FailedNodes": {"a": "full"},
        "FailedAndUnresolvableNodes": {"c": "held"},
        "Error": "",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "the body is malformed"),
        (b'{"Pod": ', "the body is malformed"),
        (b"[]", "Expected `object`"),
        (b'{"\xff": 1}', "the body is malformed"),
        (b'{"Pod": ' + b"[" * 100_000, "the body is malformed"),
        (body(Pod=None, NodeNames=[]), "Pod is missing"),
        (body(Pod=pod_manifest(cpu="lots"), NodeNames=[]), "Pod is malformed"),
        (body(Pod=pod_manifest()), "neither NodeNames nor Nodes"),
        (body(Pod=pod_manifest(), NodeNames=[1]), "NodeNames is malformed"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_fault(text, cause):
    with pytest.raises(BadInput, match=cause):
        wire.read_offer(text)


def test_binds_in_flight_count_against_an_extender_pod():
    apart = affinity(apart=[selecting({"app": "db"}, HOST)])
    own = pod("big", "4", nodeSelector={HOST: "a"}), pod("db", labels={"app": "db"})
    scheduler = scheduler_with([node("a"), node("b"), node("c")], own)
    assert settle(scheduler) == {"big": "a", "db": "b"}
    found = causes(scheduler, extender_pod("asking", **apart))
    assert found.keys() == {"a", "b"}
    assert not scheduler.view.extender.rejections(extender_pod("asking", **apart), "abc")[1]


def test_reserved_nodes_are_rejected_and_no_eviction_would_help():
    scheduler = scheduler_with([node("a"), node("b")], [pod("low", "4", nodeName="a", priority=-1)])
    kept = Reservation("big", frozenset(), (False, 0), {"a": {"cpu": 4000}}, 0, None)
    scheduler._cluster.reservations = Reservations([kept])
    assert causes(scheduler, extender_pod("asking")) == {
        "a": "node(s) were reserved for earlier work"
    }
    assert worth_preempting(scheduler, extender_pod("asking"), {"a": ["low"]}) == []
    assert worth_preempting(scheduler, extender_pod("vip", priority=1), {"a": ["low"]}) == ["a"]


def test_what_kube_scheduler_handles_is_left_to_it():
    scheduler = scheduler_with([node("a")], node_selector={"pool": "batch"})
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "not-seen-yet"}}]
    near = affinity(near=[selecting({"app": "not-bound-yet"}, HOST)])
    asking = extender_pod("asking", resourceClaims=[{"name": "gpu"}], volumes=volumes, **near)
    assert causes(scheduler, asking) == {}


def test_a_gang_is_rejected_in_the_same_words_until_it_fits_and_then_kept_to_its_nodes():
    scheduler = scheduler_with([node("a"), node("b")])
    members = [extender_pod(f"m{i}", "4", metadata=member_of("mpi", 3)) for i in range(3)]
    said = set()
    for each in members:
        add_extender_pods(scheduler, each)
        assert not settle(scheduler)
        said.update(causes(scheduler, members[0]).values())
    assert said == {"gang mpi cannot be placed whole yet; `podyard explain` says why"}
    assert worth_preempting(scheduler, members[0], {"a": ["anyone"]}) == []

    scheduler.observe(node("c"))
    placed = settle(scheduler)
    assert {each.kind for each in scheduler._cluster.allocations.values()} == {
        AllocationKind.EXTENDER_OFFER
    }
    for each in members:
        assert set("abc") - causes(scheduler, each).keys() == {placed[each.name]}
    assert causes(scheduler, extender_pod("other")).keys() == set("abc")


def test_a_waiting_extender_pod_evicts_nobody_and_holds_up_no_preemptor_of_ours():
    scheduler = scheduler_with([node("a")], [pod("low", "4", nodeName="a")])
    add_extender_pods(scheduler, extender_pod("first", "4", priority=1))
    assert not settle(scheduler)
    scheduler.observe(pod("own", "4", priority=1))
    assert settle(scheduler) == {"own": "a"}


def test_capacity_kept_for_a_lone_extender_pod_is_only_an_offer():
    scheduler = scheduler_with([node("a"), node("b")])
    add_extender_pods(scheduler, asking := extender_pod("asking", "4"))
    assert settle(scheduler) == {"asking": "a"}
    assert causes(scheduler, asking) == {}
    scheduler.allocate_for_extender(asking, "b")
    assert causes(scheduler, extender_pod("other")).keys() == {"b"}


def test_preemption_counts_our_allocations_and_spares_gangs_if_it_can():
    running = [pod(f"m{n}", "4", nodeName=n, metadata=member_of("mpi", 2)) for n in "ab"]
    running += [pod("alone", "4", nodeName="c"), pod("half", "2", nodeName="d")]
    scheduler = scheduler_with(map(node, "abcd"), [*running, pod("in-flight", "2")])
    assert settle(scheduler) == {"in-flight": "d"}
    asking = extender_pod("asking", "4", priority=1)
    victims = {"a": ["ma"], "c": ["alone"], "d": ["half"]}
    assert worth_preempting(scheduler, asking, victims) == ["c"]
    del victims["c"]
    assert worth_preempting(scheduler, asking, victims) == ["a"]


def test_scores_follow_our_packing():
    nodes = [node("empty"), node("half"), node("most"), node("gpu", allocatable={GPU: "8"})]
    sizes = {"half": "2", "most": "3", "gpu": "3"}
    scheduler = scheduler_with(
        nodes, [pod(name, cpu, nodeName=name) for name, cpu in sizes.items()]
    )
    assert scores(scheduler, extender_pod("asking")) == {
        "most": 10,
        "half": 6,
        "empty": 3,
        "gpu": 0,
    }
    assert scheduler.view.what_if.best_node(pod()) == "most"
    assert scores(scheduler_with([node("a"), node("b")]), extender_pod("asking")) == {
        "a": 10,
        "b": 10,
    }
