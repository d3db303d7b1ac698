"""Searches that go on in steps, between which the cluster changes."""

import random

import pytest
from msgspec.structs import replace

from podyard.scheduler.search import partial_plan
from podyard.scheduler.search.planned import drafts
from podyard.scheduler.search.victims import for_pod
from podyard.scheduler.values.steps import to_the_end
from tests.builders import node, pod
from tests.pure.test_preemption import WEB, bound_for, budget, running, urgent, victims
from tests.pure.yard import member_of, scheduler_with, settle
from tests.random_gangs import Case

NAMES = "abcdefgh"


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr(partial_plan, "_WORK_PER_STEP", 20)


def members(count, minimum=None):
    return [urgent(f"m{i}", metadata=member_of("g", minimum or count)) for i in range(count)]


def midway(pods, steps=2, names=NAMES):
    """Return a scheduler on nodes of 1 CPU, whose search has begun and has left no trace."""
    scheduler = scheduler_with([node(name, "1") for name in names], pods)
    bound = dict(scheduler._cluster.bound)
    for _ in range(steps):
        assert scheduler.schedule_one() == []
    assert scheduler._backlog.why_waiting("m0") is None, "it is not parked"
    assert (scheduler._cluster.bound, scheduler._cluster.allocations) == (bound, {})
    return scheduler


def low(names=NAMES, **fields):
    return [running(f"on-{name}", on=name, **fields) for name in names]


def test_steps_change_no_placement(monkeypatch):
    in_steps = [Case(seed).by_scheduler() for seed in range(60)]
    monkeypatch.undo()
    assert in_steps == [Case(seed).by_scheduler() for seed in range(60)]


def test_places_that_are_lost_meanwhile_are_chosen_again():
    scheduler = midway(members(6))
    scheduler.forget(node("a"))
    scheduler.observe(running("foreign", on="b", priority=200))
    assert sorted(bound_for(scheduler).values()) == list("cdefgh")


def test_members_are_allocated_as_they_are_at_the_end():
    pods = members(6)
    scheduler = midway(pods)
    for each in pods:
        scheduler.observe(replace(each, version=10**6))
    settle(scheduler)
    assert [each.pod.version for each in scheduler._cluster.allocations.values()] == [10**6] * 6


def test_a_gang_that_loses_a_member_meanwhile_lets_others_by_and_starts_again():
    pods = members(7, minimum=6)
    scheduler = midway([*pods, pod("other")])
    scheduler.forget(pods[0])
    assert list(settle(scheduler)) == ["other"]
    assert "starts again" in scheduler._backlog.why_waiting("m1").message
    scheduler.tick(2)
    assert bound_for(scheduler).keys() == {"other", *(each.name for each in pods[1:])}


def test_nobody_is_evicted_from_a_node_that_is_lost_meanwhile():
    scheduler = midway([*low(), *members(6)], steps=3)
    scheduler.observe(replace(node("a", "1"), cordoned=True))
    assert victims(scheduler) == {f"on-{name}" for name in "bcdefg"}


def test_a_victim_that_is_no_longer_in_the_way_is_spared():
    scheduler = midway([*low(), *members(6)], steps=3)
    scheduler.observe(node("a", "2"))
    scheduler.forget(low()[1])
    assert len(victims(scheduler)) == 4, "two of the six members now have free capacity"


def test_nobody_is_evicted_once_the_gang_fits_in_free_capacity():
    scheduler = midway([*low(), *members(6)], steps=3)
    scheduler.observe(node("z", "6"))
    assert not victims(scheduler)
    assert list(bound_for(scheduler).values()) == ["z"] * 6


def test_a_victims_gang_that_shrinks_meanwhile_goes_whole():
    theirs = low("axyz", metadata=member_of("theirs", 3))
    scheduler = midway([*theirs, *low("bcde"), *members(5)], steps=3, names="abcde")
    scheduler.forget(theirs[-1])
    assert victims(scheduler) == {f"on-{name}" for name in "abcdexy"}


def test_one_members_search_goes_on_in_steps_and_finds_the_unprotected_pod(monkeypatch):
    monkeypatch.setattr(for_pod, "_WORK_PER_CALL", 20)
    scheduler = midway([budget(0), *low("abcdef", labels=WEB), *low("gh"), *members(2)])
    assert victims(scheduler) == {"on-g", "on-h"}


@pytest.mark.parametrize("seed", range(10))
def test_a_gang_is_nominated_though_the_cluster_changes_at_every_step(seed):
    rng, names = random.Random(seed), [f"n{i:02}" for i in range(40)]
    scheduler = midway([*low(names), *members(12)], names=names)
    cluster, cordoned = scheduler._cluster, rng.choice(names)
    for _ in range(40):
        scheduler.observe(node(cordoned, "1"))
        scheduler.observe(replace(node(cordoned := rng.choice(names), "1"), cordoned=True))
        if decision := scheduler.schedule_one():
            break
    nodes = {each.node for each in decision}
    assert len(nodes) == 12
    assert cordoned not in nodes
    assert cluster.pending_eviction == {f"on-{name}" for name in nodes}


def test_a_planners_answer_is_checked_in_steps_while_nodes_go():
    pods = [urgent(name) for name in NAMES]
    scheduler = scheduler_with([node(name, "1") for name in NAMES], low("f"))
    steps = drafts.check(scheduler._cluster, pods, {name: name for name in NAMES})
    next(steps)
    assert not scheduler._cluster.allocations
    scheduler.forget(node("e"))
    draft = to_the_end(steps)
    assert draft.nodes == {name: name for name in "abcdfgh"}
    assert (draft.victims, draft.left_out.keys()) == (1, {"e"})


def test_a_gang_rests_after_a_long_search_in_vain_so_that_later_pods_get_their_turn():
    pods = members(7)
    scheduler = midway(pods)
    scheduler.tick(5)
    for name in "ab":
        scheduler.forget(node(name))
    assert settle(scheduler) == {}

    scheduler.observe(node("a", "1"))
    scheduler.observe(node("z", "500m"))
    scheduler.observe(pod("other", "100m", nodeSelector={"kubernetes.io/hostname": "z"}))
    scheduler.tick(19)
    assert settle(scheduler) == {"other": "z"}
    scheduler.tick(21)
    assert settle(scheduler).keys() == {each.name for each in pods}


def test_a_gang_is_placed_if_every_possible_victim_ends_during_the_search_for_victims():
    pods = [*members(6, minimum=7), urgent("small", "900m", metadata=member_of("g", 7))]
    for steps in range(1, 16):
        scheduler = scheduler_with([node(name, "1") for name in NAMES], [*low("abcd"), *pods])
        for _ in range(steps):
            scheduler.schedule_one()
        for each in low("abcd"):
            scheduler.forget(each)
        settle(scheduler)
        scheduler.tick(2)
        assert bound_for(scheduler).keys() == {each.name for each in pods}, steps


def test_a_gang_that_is_parked_behind_a_resting_one_is_tried_when_that_one_is_deleted():
    pods, twins = members(7), [urgent(f"t{i}", metadata=member_of("twin", 7)) for i in range(7)]
    scheduler = midway([*pods, *twins])
    scheduler.tick(5)
    for name in "ab":
        scheduler.forget(node(name))
    assert settle(scheduler) == {}

    scheduler.observe(node("a", "1"))
    assert settle(scheduler) == {}
    for each in pods:
        scheduler.forget(each)
    settle(scheduler)
    scheduler.tick(7)
    assert settle(scheduler).keys() == {each.name for each in twins}
