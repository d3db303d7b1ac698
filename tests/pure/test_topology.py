"""Gangs that require or prefer a rack or a block."""

import itertools
import json
from collections import Counter

import pytest
from msgspec.structs import replace

from podyard.settings.schema import Settings
from podyard.settings.shares import FairnessSettings, Share
from podyard.simulator.timeline import Timeline
from tests.builders import node, pod, pod_manifest
from tests.pure.asking import answer, explain
from tests.pure.test_gangs import observe, on, placeholders, reason_of, victims
from tests.pure.yard import HOST, affinity, scheduler_with, selecting, settle
from tests.racks import (
    BLOCK,
    GPU,
    RACK,
    asking,
    gang,
    gpu_nodes,
    kai_constraint,
    kai_member,
    pod_group,
    racks,
)
from tests.random_racks import compare

ORIGIN = 1_800_000_000


def by_rack(names):
    return Counter(name.partition("-")[0] for name in names)


def placed(nodes, pods, **settings):
    return by_rack(settle(scheduler_with(nodes, pods, **settings)).values())


def filling(nodes, **fields):
    return [pod(f"{each.name}-busy", nodeName=each.name, **fields) for each in nodes]


def started(nodes, members):
    """Return a scheduler in which the members run."""
    scheduler = scheduler_with(nodes, members)
    places = settle(scheduler)
    running = [on(places[each.name], [each])[0] for each in members]
    observe(scheduler, *running)
    return scheduler, running


@pytest.mark.parametrize(
    ("size", "required", "preferred", "expected"),
    [
        (3, RACK, None, {"b1": 3}),  # the tightest
        (5, RACK, None, {"a2": 5}),
        (7, RACK, None, {}),  # a1 and b1 have the same name, and are two racks
        (3, None, RACK, {"b1": 3}),
        (7, None, RACK, {"b2": 4, "b1": 3}),  # the tighter block
        (8, None, RACK, {"a2": 6, "a3": 2}),  # the rest goes to the tightest that holds it
        (13, None, RACK, {"a2": 6, "a1": 4, "b1": 3}),
        (13, BLOCK, RACK, {}),
        (4, BLOCK, None, {"b2": 4}),
    ],
)
def test_a_gang_takes_the_tightest_domain_or_else_the_fewest(size, required, preferred, expected):
    nodes = racks(a1=4, a2=6, a3=2, b1=3, b2=4)
    assert placed(nodes, gang(size, required, preferred)) == expected


def test_of_two_blocks_it_takes_the_one_where_it_needs_fewer_racks():
    assert placed(racks(a1=3, a2=3, a3=2, b1=5, b2=6), gang(8, None, RACK)).keys() == {"b1", "b2"}


def test_nodes_with_no_label_are_out_if_it_is_required_and_a_last_resort_if_not():
    nodes = [*racks(a1=2, b1=2), *(node(f"plain-{n}", "1") for n in range(5))]
    assert placed(nodes, gang(3, RACK)) == {}
    assert placed(nodes, gang(4, None, RACK)) == {"a1": 2, "b1": 2}
    assert placed(nodes, gang(9, None, RACK)).total() == 9


def test_a_label_that_is_no_level_widens_to_the_levels_that_enclose_it():
    nodes = [replace(n, labels=n.labels | {"pdu": n.name}) for n in racks(a1=1, a2=1, b1=2)]
    assert placed(nodes, gang(2, None, "pdu")) == {"b1": 2}
    assert placed(nodes, gang(2, None, HOST)) == {"b1": 2}


def test_a_preference_for_a_label_that_no_node_has_is_reported():
    members = gang(2, None, "rak")
    scheduler = scheduler_with(racks(a1=2), members)
    assert len(settle(scheduler)) == 2
    assert "rak, a label that no node has" in scheduler.view.gang_of["g0"].ignored


def test_a_gang_without_gpus_leaves_the_gpu_rack_alone_though_that_is_tighter():
    nodes = racks(a1=2, a2=5)
    nodes[:2] = [replace(n, allocatable={**n.allocatable, GPU: 8}) for n in nodes[:2]]
    assert placed(nodes, gang(2, RACK)) == {"a2": 2}


def test_an_elastic_gang_takes_the_rack_that_holds_the_most_and_grows_nearby():
    found = placed(racks(a1=2, b1=1, b2=4, c1=3), gang(5, None, RACK, minimum=2))
    assert found == {"b2": 4, "b1": 1}


def test_a_replacement_goes_to_the_same_rack_or_else_the_same_block():
    scheduler, running = started(racks(a1=9, b1=9, b2=4), gang(3, None, RACK))
    assert by_rack(each.node for each in running) == {"b2": 3}
    for lost, name, rack in zip(running, "xy", ("b2", "b1"), strict=False):
        scheduler.observe(replace(scheduler.view.nodes[lost.node], cordoned=True))
        scheduler.forget(lost)
        (new,) = observe(scheduler, replace(lost, uid=name, name=name, node="")).values()
        assert by_rack([new]) == {rack: 1}


@pytest.mark.parametrize(
    ("mode", "tier", "expected"),
    [("hard", 1, {}), ("hard", 2, {"b1": 2, "b2": 1}), ("soft", 1, {"b1": 2, "b2": 1})],
)
def test_volcanos_tiers_count_the_levels_from_the_narrowest(mode, tier, expected):
    network = {"mode": mode, "highestTierAllowed": tier}
    metadata = {"annotations": {"scheduling.k8s.io/group-name": "g"}}
    members = [pod(f"g{n}", metadata=metadata) for n in range(3)]
    group = pod_group("volcano", minMember=3, networkTopology=network)
    assert placed(racks(a1=2, b1=2, b2=1), [group, *members]) == expected


def in_roles(sizes, each_role, whole=None, **fields):
    roles = [{"name": role, "minMember": n, **each_role} for role, n in sizes.items()]
    members = [
        pod(f"{role}{n}", metadata=kai_member(role), **fields)
        for role, size in sizes.items()
        for n in range(size)
    ]
    return [pod_group("kai", subGroups=roles, **(whole or {})), *members]


@pytest.mark.parametrize("each_role", [kai_constraint(RACK), kai_constraint(None, RACK)])
def test_each_role_gets_a_rack_of_the_block_that_the_gang_requires(each_role):
    objects = in_roles({"x": 20, "y": 40, "z": 30}, each_role, kai_constraint(BLOCK))
    nodes = racks(a1=41, a2=41, b1=10, b2=31, b3=25, b4=42)
    places = settle(scheduler_with(nodes, objects))
    assert Counter((name[0], at[:2]) for name, at in places.items()) == {
        ("x", "b3"): 20,
        ("y", "b4"): 40,
        ("z", "b2"): 30,
    }


def test_room_for_later_members_is_sought_and_kept_in_the_drivers_rack():
    group = pod_group("coscheduling", minMember=1, minResources={"cpu": "4"})
    labels = {"scheduling.x-k8s.io/pod-group": "g"}
    metadata = {"labels": labels, "annotations": {"podyard/prefer-topology": RACK}}
    scheduler = scheduler_with(racks(a1=3, b1=4, c1=3), [group, pod("driver", metadata=metadata)])
    settle(scheduler)
    assert by_rack(each.node for each in scheduler.view.allocations.values()) == {"b1": 4}


@pytest.mark.parametrize("asked", [(RACK, None), (None, RACK)])
def test_a_gang_evicts_within_one_rack_and_where_the_victims_are_lowest(asked):
    nodes = racks(a1=3, a2=2, b1=3)
    running = [*filling(nodes[:3], priority=2), *filling(nodes[3:], priority=1)]
    scheduler = scheduler_with(nodes, [*running, *gang(3, *asked, priority=9)])
    settle(scheduler)
    assert by_rack(victims(scheduler)) == {"b1": 3}


def test_a_preference_alone_evicts_nobody_and_never_dearer_or_many_more_victims():
    nodes = racks(a1=4, b1=1, c1=1, d1=1, e1=1)

    def evicted(running):
        scheduler = scheduler_with(nodes, [*running, *gang(4, None, RACK, priority=9)])
        assert len(settle(scheduler)) == 4
        return by_rack(victims(scheduler))

    assert not evicted(filling(nodes[:4]))
    assert evicted(filling(nodes[:5])).total() == 1
    assert "a1" not in evicted([*filling(nodes[:4], priority=5), *filling(nodes[4:])])


def test_each_role_evicts_within_a_rack_that_is_large_enough():
    nodes = racks(a1=2, a2=3, b1=4)
    objects = in_roles({"x": 3, "y": 4}, kai_constraint(RACK), priority=9)
    scheduler = scheduler_with(nodes, [*filling(nodes), *objects])
    settle(scheduler)
    assert by_rack(victims(scheduler)) == {"a2": 3, "b1": 4}


def test_a_guarantee_is_reclaimed_within_one_rack():
    nodes = racks(a1=2, b1=3, c1=2)
    scheduler = scheduler_with(
        nodes,
        [*filling(nodes, metadata={"namespace": "borrower"}), *gang(3, RACK)],
        shares={"default": Share(guarantee={"cpu": "3"})},
        fairness=FairnessSettings(min_run_time=0),
    )
    settle(scheduler)
    assert by_rack(victims(scheduler)) == {"b1": 3}


def test_explain_says_what_the_best_rack_lacks():
    nodes = racks(a1=3, a2=4, b1=4)
    members = gang(4, RACK)
    scheduler = scheduler_with(nodes, [*filling(nodes[4:8]), *members])
    settle(scheduler)
    assert f"needs 4, 3 would fit in one {RACK}" in reason_of(scheduler, "g0")
    assert (
        f"the best {RACK} for its gang is b/1: it has room for 3 of 4 members, and lacks 1 cpu"
    ) in explain(scheduler, members[0]).facts


def test_explain_says_when_no_rack_is_large_enough_for_a_role():
    objects = in_roles({"x": 1, "y": 4}, kai_constraint(RACK))
    scheduler = scheduler_with(racks(a1=3, b1=2), objects)
    settle(scheduler)
    assert (
        f"no {RACK} is large enough for its role y: "
        "the largest, a/1, would hold 3 of 4 members if it were empty"
    ) in explain(scheduler, objects[-1]).facts


def test_check_knows_paths_roles_and_that_a_preference_may_widen():
    cluster = scheduler_with(racks(a1=2, b1=2))._cluster

    def verdict(*metadata):
        manifests = [pod_manifest(f"g{n}", metadata=each) for n, each in enumerate(metadata)]
        return answer(cluster, json.dumps({"manifests": manifests}).encode()).verdict

    def kueue(role, level=""):
        labels = {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/podset": role}
        stated = {"pod-group-total-count": "4", "podset-required-topology": level}
        return {"labels": labels, "annotations": {f"kueue.x-k8s.io/{k}": stated[k] for k in stated}}

    assert verdict(*[asking("g", 3, RACK)] * 3) == "never"
    assert verdict(*[asking("g", 3, None, RACK)] * 3) == "now"
    assert verdict(kueue("launcher"), *[kueue("worker", RACK)] * 3) == "never"
    assert verdict(*[kueue("x", RACK), kueue("y", RACK)] * 2) == "now"


@pytest.mark.parametrize("constraints", [{}, affinity(apart=[selecting({"no": "pod"}, HOST)])])
def test_a_large_gang_fills_whole_nodes_and_racks_in_the_order_of_its_members(constraints):
    members = gang(300, None, RACK, requests={GPU: "1"}, **constraints)
    scheduler = scheduler_with(gpu_nodes(96, racks_per_block=3), members)
    places = settle(scheduler)
    nodes = [int(places[each.name][1:]) for each in members]
    assert sorted(Counter(nodes).values()) == [4, *[8] * 37]
    assert len({n // 48 for n in nodes}) == 1
    for per_domain, domains in ((1, 38), (16, 3)):
        runs = [domain for domain, _ in itertools.groupby(n // per_domain for n in nodes)]
        assert len(runs) == domains


def test_the_search_agrees_with_brute_force_on_roles_and_levels():
    counts = compare([*range(30), 129, 212, 258, 376])
    assert counts.pop("possible") > 12
    assert counts.pop("in several racks") >= 4
    assert not +counts


def timed(each, runs, created=0):
    """Return the pod as one that comes at that time, and runs up to its limit."""
    annotations = {**each.annotations, "podyard/runs-for": f"{runs}s"}
    lifetime = replace(each.lifetime, ends=True, deadline=runs)
    return replace(each, annotations=annotations, lifetime=lifetime, created=ORIGIN + created)


@pytest.mark.parametrize("by_role", [False, True])
def test_the_rack_that_frees_first_is_drained_while_small_jobs_keep_coming(by_role):
    nodes = racks(a1=3, b1=3)
    ends = (100, 200, 900, 150, 400, 500)
    running = [timed(each, end) for each, end in zip(filling(nodes), ends, strict=True)]
    groups, members = [], gang(3, RACK)
    if by_role:
        group, *members = in_roles({"x": 1, "g": 3}, kai_constraint(RACK))
        groups.append(group)
    members = [timed(each, 100, created=1) for each in members]
    small = [timed(pod(f"small{n}"), 1000, created=2) for n in range(12)]
    objects = [*nodes, *groups, *running, *members, *small]
    timeline = Timeline(Settings(), objects, ORIGIN, {}, {})
    timeline.play(ORIGIN + 160)
    first = timeline.scheduler.view.reservations[0]
    assert (first.start - ORIGIN, by_rack(first.nodes)["b1"]) == (500, 3)
    timeline.play()
    runs = [timeline.runs[f"g{n}"] for n in range(3)]
    assert {(run.node[:2], run.started - ORIGIN) for run in runs} == {("b1", 500)}
    assert timeline.runs["small0"].started < ORIGIN + 500  # the other rack stays in use


@pytest.mark.parametrize("limit", [{"shares": {"default": Share(caps={"cpu": "250"})}}, {}])
def test_a_round_of_members_passes_no_cap(limit):
    members = [*gang(200, cpu="2", minimum=200), *gang(200, name="h", cpu="100m")]
    small = [replace(each, gang=members[0].gang) for each in members[200:]]
    scheduler = scheduler_with(gpu_nodes(32), [*members[:200], *small], **limit)
    places = settle(scheduler)
    cpus = sum(2 if name[0] == "g" else 0.1 for name in places)
    assert len(places) >= 200
    assert cpus <= 250.01 if limit else len(places) == 400


def test_a_large_nomination_ends_when_one_of_its_nodes_is_cordoned():
    nodes = racks(a1=130)
    scheduler = scheduler_with(nodes, [*filling(nodes), *gang(130, RACK, priority=9)])
    assert len(settle(scheduler)) == len(victims(scheduler)) == 130
    assert reason_of(scheduler, "g0").startswith("WaitingForPreemption")
    observe(scheduler, replace(nodes[7], cordoned=True))
    assert not scheduler.view.allocations


def test_room_is_kept_on_a_node_each_for_many_missing_members():
    nodes, members = racks(a1=200), gang(200)
    scheduler = scheduler_with(nodes, [*filling(nodes[1:50]), *on("a1-0", members[:1])])
    observe(scheduler, *members[1:])
    assert placeholders(scheduler) == sorted(each.name for each in nodes[1:])
