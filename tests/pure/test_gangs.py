"""Gangs in the scheduler: placed whole, preempting, evicted, and recovering."""

import json
import random

import pytest
from msgspec.structs import replace

from podyard.errors import BadInput
from podyard.model.budget import decode_budget
from podyard.model.kinds import POD_GROUPS
from podyard.scheduler.values.allocation import AllocationKind
from podyard.settings.shares import Share
from tests.builders import node, node_manifest, pod, stored
from tests.pure.asking import explain
from tests.pure.yard import (
    HOST,
    LASTING_FAILURE,
    affinity,
    member_of,
    scheduler_with,
    selecting,
    settle,
    spread,
)
from tests.random_gangs import compare
from tests.simulating import report, thing, workload


def gang(name, size, minimum=None, cpu="1", topology=None, owner=None, **fields):
    metadata = member_of(name, minimum or size, topology)
    if owner:
        metadata["ownerReferences"] = [{"kind": "Job", "uid": owner, "controller": True}]
    prefix = owner or name
    return [pod(f"{prefix}{i}", cpu, metadata=metadata, **fields) for i in range(size)]


def on(node_name, pods, phase="Running"):
    return [replace(each, node=node_name, phase=phase) for each in pods]


def nodes(count, cpu="1"):
    return [node(f"n{i}", cpu) for i in range(count)]


def reason_of(scheduler, name):
    why = scheduler.view.why_waiting(name)
    return f"{why.reason}: {why.message}"


def observe(scheduler, *items):
    for item in items:
        scheduler.observe(item)
    return settle(scheduler)


def placeholders(scheduler):
    return sorted(
        c.node
        for c in scheduler._cluster.allocations.values()
        if c.kind is AllocationKind.PLACEHOLDER
    )


def test_a_gang_that_does_not_fit_holds_nothing_and_says_how_many_would():
    scheduler = scheduler_with(nodes(5), [*gang("g", 8), pod("later")])
    assert settle(scheduler) == {"later": "n0"}
    assert reason_of(scheduler, "g7") == (
        "Unschedulable: Its gang needs 8, 5 would fit. "
        "For the next member: 0/5 nodes are available: 5 Insufficient cpu."
    )
    assert scheduler.take_news() == {f"g{i}" for i in range(8)}
    assert observe(scheduler, node("more", "3")) == {}
    assert "needs 8, 7 would fit" in reason_of(scheduler, "g0")
    assert scheduler.take_news()
    scheduler.forget(scheduler.view.pending["later"])
    assert len(settle(scheduler)) == 8


@pytest.mark.parametrize(
    ("size", "words"), [(4, "needs 4, 3 would fit"), (80, "needs 80, at most 79 would fit")]
)
def test_the_obstacle_may_be_the_members_themselves(size, words):
    apart = affinity(apart=[selecting({"podyard/gang": "g"}, HOST)])
    scheduler = scheduler_with(nodes(size - 1, "8"), gang("g", size, **apart))
    assert settle(scheduler) == {}
    assert words in reason_of(scheduler, "g0")
    assert "Insufficient" not in reason_of(scheduler, "g0")


def test_two_gangs_that_fit_only_one_at_a_time_do_not_deadlock():
    first, second = gang("a", 3), gang("b", 3)
    scheduler = scheduler_with(nodes(4))
    placed = {}
    for pair in zip(first, second, strict=True):
        placed |= observe(scheduler, *pair)
    assert set(placed) == {"a0", "a1", "a2"}
    for each in first:
        scheduler.forget(each)
    assert set(settle(scheduler)) == {"b0", "b1", "b2"}


def test_members_beyond_the_minimum_go_one_by_one():
    scheduler = scheduler_with(nodes(3), gang("g", 5, minimum=2))
    assert list(settle(scheduler)) == ["g0", "g1", "g2"]
    assert reason_of(scheduler, "g4").startswith("Unschedulable: 0/3 nodes")


def test_equivalent_gangs_wait_as_one():
    scheduler = scheduler_with(nodes(2), [each for n in range(20) for each in gang(f"g{n}-", 3)])
    assert settle(scheduler) == {}
    assert len(scheduler._backlog.queue.parked) == 1
    assert len(observe(scheduler, node("more", "5"))) == 6


@pytest.mark.parametrize(
    ("dialect", "metadata"),
    [
        ("coscheduling", {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}),
        ("volcano", {"annotations": {"scheduling.k8s.io/group-name": "g"}}),
        ("godel", {"annotations": {"godel.bytedance.com/pod-group-name": "g"}}),
    ],
)
def test_a_pod_group_gives_the_minimum(dialect, metadata):
    def group(of, minimum):
        manifest = {"metadata": {"name": "g", "namespace": "default"}}
        return POD_GROUPS[of].decode(json.dumps(manifest | {"spec": {"minMember": minimum}}))

    scheduler = scheduler_with(nodes(4), [pod(name, metadata=metadata) for name in "ab"])
    assert observe(scheduler, *(group(other, 1) for other in POD_GROUPS if other != dialect)) == {}
    assert "WaitingForGang: Its PodGroup g is not found" in reason_of(scheduler, "a")
    assert observe(scheduler, group(dialect, 3)) == {}
    assert set(observe(scheduler, group(dialect, 2))) == {"a", "b"}


def test_the_older_coscheduling_labels_need_no_object():
    prefix = "pod-group.scheduling.sigs.k8s.io"
    labels = {f"{prefix}/name": "g", f"{prefix}/min-available": "2"}
    scheduler = scheduler_with(nodes(2))
    assert observe(scheduler, pod("a", labels=labels)) == {}
    assert set(observe(scheduler, pod("b", labels=labels))) == {"a", "b"}


@pytest.mark.parametrize("minimum", ["0", "-1", "two", "", "²", "1.5", "9" * 5000 + "x"])
def test_a_minimum_that_is_no_number_is_named(minimum):
    scheduler = scheduler_with(nodes(1), [pod("a", metadata=member_of("g", minimum))])
    assert settle(scheduler) == {}
    assert len(reason_of(scheduler, "a")) < 150
    assert reason_of(scheduler, "a").startswith(
        "WaitingForGang" if len(minimum) > 9 else "InvalidGang"
    )


def test_members_that_disagree_or_say_nothing():
    silent = pod("silent", labels={"podyard/gang": "g"})
    scheduler = scheduler_with(nodes(3), [silent])
    assert settle(scheduler) == {}
    assert (
        reason_of(scheduler, "silent")
        == "InvalidGang: No member of gang g has podyard/min-members."
    )
    assert observe(scheduler, *(pod(f"p{n}", metadata=member_of("g", n)) for n in (1, 4))) == {}
    assert "needs 4 members, and has 3 so far" in reason_of(scheduler, "p1")
    assert set(observe(scheduler, replace(silent, gang=None))) == {"silent"}
    observe(scheduler, *(pod(key, metadata=member_of("g", 2, key)) for key in ("rack", "zone")))
    assert (
        reason_of(scheduler, "p1")
        == "InvalidGang: Members differ in podyard/same-topology: rack, zone."
    )


def test_gated_and_held_members_make_no_quorum():
    a, b, c = gang("g", 3)
    scheduler = scheduler_with(nodes(3), [a, b, replace(c, gates=("wait",))])
    assert settle(scheduler) == {}
    assert reason_of(scheduler, "g0").endswith("has 2 so far. Scheduling gates keep back 1 more.")
    assert reason_of(scheduler, "g2").startswith("SchedulingGated")
    assert (
        observe(scheduler, replace(c, shape=replace(c.shape, unknown_fields=("spec.placement",))))
        == {}
    )
    assert "some members must wait" in reason_of(scheduler, "g0")
    assert scheduler.view.why_waiting("g0").reason != "Unschedulable"
    assert len(observe(scheduler, c)) == 3


@pytest.mark.parametrize(
    ("phases", "binds"),
    [
        (["Running", "Running"], True),
        (["Succeeded", "Running"], True),
        (["Succeeded", "Succeeded"], True),
        (["Failed", "Running"], False),
        (["Failed", "Failed"], False),
    ],
)
def test_members_that_ran_count_for_a_replacement(phases, binds):
    *old, new = gang("g", 3)
    ran = [replace(each, node="n0", phase=phase) for each, phase in zip(old, phases, strict=True)]
    assert bool(settle(scheduler_with(nodes(1, "4"), [*ran, new]))) == binds


def test_a_success_counts_after_it_is_cleared_away_but_an_earlier_run_does_not():
    done, running, new = gang("g", 3, owner="first")
    scheduler = scheduler_with(
        nodes(1, "8"), [*on("n0", [done], "Succeeded"), *on("n0", [running])]
    )
    scheduler.forget(done)
    assert set(observe(scheduler, new)) == {"first2"}
    observe(scheduler, *on("n0", [running, new], "Succeeded"))
    *some, last = gang("g", 3, owner="second")
    assert observe(scheduler, *some) == {}
    assert len(observe(scheduler, last)) == 3


def test_same_topology_holds_for_the_gang_and_its_replacements():
    racks = {"a1": "a", "a2": "a", "b1": "b", "b2": "b", "b3": "b"}
    cluster = [node(name, "1", labels={"rack": rack}) for name, rack in racks.items()]
    scheduler = scheduler_with([*cluster, node("bare", "9")], gang("vast", 4, topology="rack"))
    assert settle(scheduler) == {}
    assert reason_of(scheduler, "vast0").endswith(
        "needs 4, 3 would fit in one rack. For the next member: 0/6 nodes are available: "
        "3 Insufficient cpu, 1 node(s) had no label rack, 2 node(s) were outside the gang's rack."
    )
    placed = observe(scheduler, *gang("g", 4, minimum=3, topology="rack"))
    assert set(placed.values()) == {"b1", "b2", "b3"}
    assert "outside the gang's rack" in reason_of(scheduler, "g3")
    assert observe(scheduler, node("b4", "1", labels={"rack": "b"})) == {"g3": "b4"}


def test_a_gang_takes_a_domain_that_holds_more_than_its_minimum():
    cluster = [node(rack, cpu, labels={"rack": rack}) for rack, cpu in (("a", "2"), ("b", "3"))]
    placed = settle(scheduler_with(cluster, gang("g", 3, minimum=2, topology="rack")))
    assert list(placed.values()) == ["b"] * 3


def test_a_gang_that_is_over_its_cap_buys_no_nodes():
    shares = {"default": Share(caps={"cpu": "3"})}
    scheduler = scheduler_with(nodes(2), gang("g", 4), shares=shares)
    assert settle(scheduler) == {}
    assert reason_of(scheduler, "g0").startswith("OverCap: Its gang needs 4")


def test_simulate_places_gangs_and_reads_pod_groups():
    def job(name, size, metadata):
        made = workload("Job", name, parallelism=size, completions=size)
        made["spec"]["template"]["metadata"] = metadata
        return made

    def group(dialect, minimum):
        made = thing("PodGroup", "g", spec={"minMember": minimum})
        return made | {"apiVersion": POD_GROUPS[dialect].api_version}

    given = [
        node_manifest(cpu="5"),
        job("ours", 8, member_of("ours", 8)),
        job("volcano", 6, {"annotations": {"scheduling.k8s.io/group-name": "g"}}),
        job("cosched", 3, {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}),
        group("volcano", 6),
        group("coscheduling", 3),
    ]
    pods = {each["name"]: each for each in report(given=given)["pods"]}
    assert {name for name in pods if pods[name]["node"]} == {f"cosched-{i}" for i in range(3)}
    assert pods["ours-0"]["reason"].startswith("Its gang needs 8, 2 would fit.")
    assert pods["volcano-5"]["reason"].startswith("Its gang needs 6, 2 would fit.")
    with pytest.raises(BadInput, match=r"PodGroup g: .*minMember"):
        report(given=[group("volcano", "six")])


def test_the_search_goes_beyond_first_fit():
    sizes = 3, 3, 2, 2, 2, 2
    members = [pod(f"p{n}", str(cpu), metadata=member_of("g", 6)) for n, cpu in enumerate(sizes)]
    placed = settle(scheduler_with(nodes(2, "7"), members))
    assert len(placed) == 6
    assert placed["p0"] != placed["p1"]


@pytest.mark.parametrize("with_roles", [False, True])
def test_the_search_agrees_with_brute_force(with_roles):
    possible, missed = compare(range(40), with_roles)
    assert possible > 10
    assert missed == []


def victims(scheduler):
    return set(scheduler._cluster.pending_eviction)


def test_a_gang_preempts_only_if_all_of_it_then_fits():
    running = [pod(f"low{i}", nodeName=f"n{i}") for i in range(3)]
    kept = pod("kept", nodeName="n3", priority=9)
    scheduler = scheduler_with(nodes(5), [*running, kept, *gang("vast", 5, priority=5)])
    assert settle(scheduler) == {}
    assert not victims(scheduler)

    observe(scheduler, *gang("g", 3, priority=5), pod("later"))
    assert len(victims(scheduler)) == 2
    assert reason_of(scheduler, "g2").startswith("WaitingForPreemption")
    assert [
        len(allocation.victims) for allocation in scheduler._cluster.allocations.values()
    ].count(2) == 1
    first, second = (each for each in running if each.uid in victims(scheduler))
    scheduler.forget(first)
    assert settle(scheduler) == {}
    scheduler.forget(second)
    assert set(settle(scheduler)) == {"g0", "g1", "g2"}
    assert {allocation.kind for allocation in scheduler._cluster.allocations.values()} == {
        AllocationKind.BIND
    }


def test_a_gang_gives_up_all_its_nominations_with_one():
    running = [pod(f"low{i}", nodeName=f"n{i}") for i in range(2)]
    scheduler = scheduler_with(nodes(2), [*running, *gang("g", 2, priority=5)])
    settle(scheduler)
    scheduler.release("g0", LASTING_FAILURE)
    scheduler.spare(running)
    assert settle(scheduler) == {}
    assert not scheduler._cluster.allocations


def test_a_preempting_gang_spends_a_budget_once_and_stays_in_one_domain():
    budget = {"metadata": {"name": "web", "namespace": "default"}}
    budget |= {"spec": {"selector": {"matchLabels": {"app": "web"}}}}
    budget |= {"status": {"disruptionsAllowed": 1}}
    cluster = [node(f"n{i}", "1", labels={"rack": rack}) for i, rack in enumerate("abbb")]
    running = [pod(f"web{i}", labels={"app": "web"}, nodeName=f"n{i}") for i in range(3)]
    scheduler = scheduler_with(cluster, [*running, pod("other", nodeName="n3", priority=1)])
    members = gang("g", 2, topology="rack", priority=5)
    observe(scheduler, decode_budget(json.dumps(stored(budget))), *members)
    assert victims(scheduler) == {"web1", "other"}


@pytest.mark.parametrize(
    ("minimum", "cpu", "evicted"),
    [(3, "1", 1), (2, "2", 2), (3, "2", 4), (4, "1", 4)],
)
def test_a_gang_is_evicted_down_to_its_minimum_or_whole(minimum, cpu, evicted):
    members = gang("g", 4, minimum)
    running = [*on("n0", members[:2]), *on("n1", members[2:])]
    scheduler = scheduler_with(nodes(2, "2"), [*running, pod("urgent", cpu, priority=5)])
    settle(scheduler)
    assert len(victims(scheduler)) == evicted
    assert not placeholders(scheduler)


def test_a_plain_victim_is_cheaper_than_a_gang_and_a_gang_is_never_left_broken():
    members = [replace(each, node=f"n{i}") for i, each in enumerate(gang("g", 40))]
    scheduler = scheduler_with(nodes(41), [*members, pod("plain", nodeName="n40")])
    observe(scheduler, pod("urgent", priority=5))
    assert victims(scheduler) == {"plain"}

    scheduler = scheduler_with(nodes(40), [*members[1:], replace(members[0], priority=9)])
    observe(scheduler, pod("urgent", priority=5))
    assert not victims(scheduler)


def test_a_lost_members_capacity_is_kept_until_the_gang_expires():
    members = on("n0", gang("g", 3))
    scheduler = scheduler_with(
        nodes(1, "3"), [*members, pod("eager", priority=9, preemptionPolicy="Never")]
    )
    assert observe(scheduler, replace(members[0], phase="Failed")) == {}
    assert placeholders(scheduler) == ["n0"]
    replacement = pod("new", metadata=member_of("g", 3))
    assert observe(scheduler, replacement) == {"new": "n0"}
    assert not placeholders(scheduler)

    observe(scheduler, *on("n0", [replacement]))
    scheduler.forget(replacement)
    assert settle(scheduler) == {}
    (degraded,) = scheduler.view.degraded_gangs.values()
    assert degraded.started
    scheduler.expire_gangs()
    assert settle(scheduler) == {"eager": "n0"}


def test_capacity_that_frees_bit_by_bit_goes_to_the_oldest_degraded_gang():
    def partial(name, created):
        first, second = (replace(each, created=created) for each in gang(name, 2, cpu="2"))
        return replace(first, node="home"), second

    small = [pod(f"small{i}", nodeName="n0") for i in range(2)]
    pods = [*small, *partial("young", 2), *partial("old", 1), pod("next")]
    scheduler = scheduler_with([node("home", "4"), node("n0", "2")], pods)
    assert settle(scheduler) == {}
    assert not any(each.started for each in scheduler._backlog.gangs.degraded.values())
    assert "first claim on room" in explain(scheduler, pods[-2]).facts[1]
    scheduler.forget(small[0])
    assert settle(scheduler) == {}
    scheduler.forget(small[1])
    assert settle(scheduler) == {"old1": "n0"}
    scheduler.step_down()
    assert not placeholders(scheduler)


@pytest.mark.parametrize("seed", range(6))
def test_under_churn_gangs_start_whole_and_nothing_is_left_behind(seed):
    rng = random.Random(seed)
    scheduler, alive = scheduler_with(nodes(4, "4")), {}

    def change(uid, new):
        scheduler.observe(new) if new else scheduler.forget(alive[uid])
        alive.update({uid: new}) if new else alive.pop(uid)

    for step in range(60):
        luck = rng.random()
        if luck < 0.35 or not alive:
            size, cpu = rng.randint(1, 4), str(rng.randint(1, 3))
            for each in gang(f"g{step}-", size, rng.randint(1, size), cpu, priority=step % 3):
                change(each.uid, each)
        elif luck < 0.75:
            change(rng.choice(list(alive)), None)
        elif luck < 0.9:
            for uid in sorted(victims(scheduler)):
                change(uid, None)
        elif scheduler._backlog.gangs.degraded:
            scheduler._backlog.gangs.expire(
                rng.choice(list(scheduler._backlog.gangs.degraded.values()))
            )
        for _ in range(1000):
            if (allocations := scheduler.schedule_one()) is None:
                break
            binds = [
                allocation for allocation in allocations if allocation.kind is AllocationKind.BIND
            ]
            for allocation in binds:
                change(allocation.pod.uid, replace(allocation.pod, node=allocation.node))
            for allocation in binds:
                mates = [p for p in alive.values() if p.node and p.gang == allocation.pod.gang]
                assert len(mates) >= allocation.pod.gang.spec.min_members
                assert (
                    sum(
                        dict(p.shape.requests)["cpu"]
                        for p in alive.values()
                        if p.node == allocation.node
                    )
                    <= 4000
                )
        assert allocations is None
        assert all(scheduler.view.why_waiting(uid) for uid in scheduler.view.pending)
    for uid in list(alive):
        change(uid, None)
    settle(scheduler)
    assert [
        *scheduler._cluster.allocations,
        *scheduler._backlog.queue,
        *scheduler._backlog.gangs.of_pod,
        *scheduler._backlog.gangs.degraded,
    ] == []


def test_a_pod_that_takes_over_a_nomination_takes_over_the_whole_gang_that_it_breaks():
    first, second = gang("g", 2)
    running = [*on("n0", [first]), *on("n1", [second])]
    there = {"nodeSelector": {HOST: "n0"}}
    scheduler = scheduler_with(nodes(2), [*running, pod("high", priority=1, **there)])
    settle(scheduler)
    observe(scheduler, pod("higher", priority=2, **there))
    scheduler.spare(running)  # the first preemption is called off
    assert {victim.name for victim in scheduler._cluster.allocations["higher"].victims} == {
        "g0",
        "g1",
    }
    assert scheduler._cluster.pending_eviction == {"g0", "g1"}


def test_victims_that_give_up_their_capacity_before_they_are_bound_wait_like_any_other():
    scheduler = scheduler_with(nodes(2), gang("g", 2))
    settle(scheduler)
    observe(scheduler, pod("high", priority=1))
    assert scheduler._cluster.pending_eviction == {"g0", "g1"}
    scheduler.release("g0")
    scheduler.release("g1")
    assert set(observe(scheduler, node("more", "1"))) == {"high", "g0", "g1"}
    assert not scheduler._cluster.pending_eviction


def test_a_placeholder_stays_beside_the_nomination_whose_victims_were_chosen_around_it():
    first, lost = gang("g", 2, priority=9)
    running = [*on("n0", [first]), *on("wide", [lost]), pod("low", nodeName="wide")]
    scheduler = scheduler_with([*nodes(1), node("wide", "2")], running)
    scheduler.forget(lost)
    observe(scheduler, pod("high", priority=1))
    scheduler.requeue_all()
    assert settle(scheduler) == {}
    assert (placeholders(scheduler), scheduler._cluster.pending_eviction) == (["wide"], {"low"})


def test_gangs_that_undo_each_other_s_nominations_come_to_rest():
    """Only the spread's nominations let the other gang use two zones, and that skews the spread."""
    zones = [node(name, labels={"zone": name}) for name in ("a", "b")]
    running = on("a", gang("low", 2, cpu="2"))
    near = {"metadata": member_of("near", 3, app="x"), "priority": 1}
    near |= affinity(near=[selecting({"app": "x"}, "zone")])
    even = {"metadata": member_of("even", 3, app="x"), "priority": 1}
    even |= spread({"app": "x"}, "zone")
    waiting = [pod(f"near{i}", cpu, **near) for i, cpu in enumerate("113")]
    waiting += [pod(f"even{i}", **even) for i in range(3)]
    scheduler = scheduler_with(zones, [*running, *waiting])
    assert any(scheduler.schedule_one() is None for _ in range(100))
    assert set(scheduler._cluster.allocations) == {"even0", "even1", "even2"}


def abandoned(member):
    marks = {**member.annotations, "podyard/gang-abandoned": member.uid}
    return replace(member, annotations=marks)


def test_no_leader_completes_a_gang_while_a_member_that_is_marked_for_eviction_runs():
    first, second, third = gang("g", 3, minimum=2)
    marked = abandoned(*on("n0", [first]))
    scheduler = scheduler_with(nodes(3), [marked, second, third])
    assert settle(scheduler) == {}
    assert "is evicted" in reason_of(scheduler, "g1")
    assert set(observe(scheduler, replace(marked, terminating=True))) == {"g1", "g2"}


def test_a_mark_for_eviction_that_comes_late_or_is_copied_means_nothing():
    first, second, third = gang("g", 3, minimum=2)
    first, second = on("wide", [first, second])
    scheduler = scheduler_with([node("wide")], [first, second, abandoned(first)])
    scheduler.forget(second)
    assert observe(scheduler, third) == {"g2": "wide"}
    copy = replace(abandoned(first), uid="copy")
    assert settle(scheduler_with([node("wide")], [copy, third])) == {"g2": "wide"}


def test_a_gang_with_a_choice_of_members_is_requeued_when_its_cap_allows_the_larger_ones():
    metadata, other = member_of("g", 2), pod("other", nodeName="small", priority=9)
    members = [pod(name, "3", metadata=metadata) for name in "ab"]
    members.append(pod("nowhere", "2", metadata=metadata, priority=1, nodeSelector={"no": "no"}))
    shares = {"default": Share(caps={"cpu": "6"})}
    scheduler = scheduler_with(
        [node("wide", "8"), node("small", "1")], [other, *members], shares=shares
    )
    assert settle(scheduler) == {}
    scheduler.forget(other)
    assert settle(scheduler) == {"a": "wide", "b": "wide"}


def test_a_late_member_is_requeued_when_its_gang_is_no_longer_tied_to_a_domain():
    cluster = [node(rack, cpu, labels={"rack": rack}) for rack, cpu in (("a", "1"), ("b", "2"))]
    first = pod("first", nodeName="a", metadata=member_of("g", 1, "rack"))
    scheduler = scheduler_with(
        cluster, [first, pod("late", "2", metadata=member_of("g", 1, "rack"))]
    )
    assert settle(scheduler) == {}
    assert observe(scheduler, replace(first, phase="Succeeded")) == {"late": "b"}


@pytest.mark.parametrize("waiting", [[pod("high", "2", priority=5)], gang("h", 2, priority=5)])
@pytest.mark.parametrize("shield", [{"priority": 9}, {"schedulerName": "default-scheduler"}])
def test_a_preemptor_is_requeued_when_the_member_that_shielded_a_gang_has_gone(waiting, shield):
    worker = pod("worker", "2", nodeName="wide", metadata=member_of("g", 2))
    leader = pod("leader", "100m", nodeName="small", metadata=member_of("g", 2), **shield)
    scheduler = scheduler_with(
        [node("wide", "2"), node("small", "100m")], [leader, worker, *waiting]
    )
    settle(scheduler)
    assert not victims(scheduler)
    observe(scheduler, replace(leader, phase="Succeeded"))
    assert victims(scheduler) == {"worker"}


def test_a_gang_evicts_nobody_while_one_member_needs_a_pod_that_is_leaving():
    cache = pod("cache", nodeName="n0", labels={"app": "cache"}, priority=9)
    near = affinity(near=[selecting({"app": "cache"}, HOST)])
    fields = {"metadata": member_of("g", 2), "priority": 5}
    members = [pod("near", **fields, **near), pod("far", "2", **fields)]
    running = [replace(cache, terminating=True), pod("low", "2", nodeName="n1")]
    scheduler = scheduler_with(nodes(2, "2"), [*running, *members])
    assert settle(scheduler) == {}
    assert not victims(scheduler)
    scheduler.forget(cache)
    observe(scheduler, replace(cache, uid="new"))
    assert victims(scheduler) == {"low"}


@pytest.mark.parametrize("metadata", [{}, member_of("h", 1)])
def test_a_nomination_is_not_taken_to_make_capacity_beside_another_of_the_same_gang(metadata):
    fields = {"metadata": member_of("g", 2, app="x")}
    members = [pod("strong", priority=5, **fields), pod("weak", priority=1, **fields)]
    scheduler = scheduler_with(nodes(1, "2"), [pod("low", "2", nodeName="n0"), *members])
    settle(scheduler)
    near = affinity(near=[selecting({"app": "x"}, HOST)])
    assert observe(scheduler, pod("near", priority=3, metadata=metadata, **near)) == {}
    assert set(scheduler._cluster.allocations) == {"strong", "weak"}


def test_a_gang_that_is_over_its_cap_preempts_nothing_and_gets_no_reservation():
    low = pod("low", "2", nodeName="n0", restartPolicy="Never")
    shares = {"default": Share(caps={"cpu": "3"})}
    scheduler = scheduler_with(nodes(1, "2"), [low, *gang("g", 2, priority=5)], shares=shares)
    assert settle(scheduler) == {}
    assert reason_of(scheduler, "g0").startswith("OverCap")
    scheduler.tick(low.created + 3600)
    assert not scheduler.view.reservations
    scheduler.forget(low)
    assert len(settle(scheduler)) == 2


def test_a_gang_does_not_take_over_the_eviction_of_its_own_member():
    fields = {"metadata": member_of("g", 1)}
    weak, strong = pod("weak", "2", nodeName="n0", **fields), pod("strong", priority=1, **fields)
    scheduler = scheduler_with(nodes(1, "2"), [weak, pod("high", priority=5)])
    settle(scheduler)
    assert observe(scheduler, strong) == {}
    assert observe(scheduler, replace(weak, terminating=True)) == {"strong": "n0"}
