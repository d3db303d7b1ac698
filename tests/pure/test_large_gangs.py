"""Gangs that are placed in batches, between which the cluster changes."""

from collections import Counter

import pytest
from msgspec.structs import replace

from podyard.scheduler.actions import batches, long_turn, recovery
from podyard.scheduler.queue.gangs import GangQueue
from podyard.scheduler.search import nominations
from podyard.scheduler.search.gangs import first_fit, placeholders
from podyard.scheduler.values.allocation import AllocationKind
from podyard.settings.shares import Share
from tests.builders import node, pod
from tests.pure.yard import LASTING_FAILURE, member_of, scheduler_with, settle
from tests.racks import RACK, gang, racks
from tests.random_gangs import Case

NAMES = "abcdefgh"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    for module in (batches, long_turn, recovery, nominations, placeholders):
        monkeypatch.setattr(module, "BATCH", 2)


def cluster_of(pods, names=NAMES, **settings):
    return scheduler_with([node(name, "1") for name in names], pods, **settings)


def low(names=NAMES, **fields):
    return [pod(f"on-{name}", nodeName=name, **fields) for name in names]


def midway(scheduler, kind=AllocationKind.BIND):
    """Step until the first batch is allocated, and return its nodes."""
    allocations = scheduler.view.allocations
    while not (made := [each.node for each in allocations.values() if each.kind is kind]):
        assert scheduler.schedule_one() == []
    assert len(made) == 2
    return made


def decisions(scheduler):
    return [each for each in iter(scheduler.schedule_one, None) if each]


def kinds(scheduler):
    return Counter(each.kind.name for each in scheduler.view.allocations.values())


def test_the_driver_hears_of_all_the_members_at_once_in_the_fewest_racks():
    scheduler = scheduler_with(racks(a1=3, a2=5, a3=2, b1=4), gang(7, None, RACK))
    (decision,) = decisions(scheduler)
    assert Counter(each.node[:2] for each in decision) == {"a2": 5, "a3": 2}


def test_batches_lose_no_placement(monkeypatch):
    def placed(case):
        places = case.by_scheduler()
        assert case.is_valid(places)
        return len(places) >= case.minimum and case.has_every_role(places)

    in_batches = [placed(Case(seed, seed % 2)) for seed in range(16, 28)]
    monkeypatch.undo()
    assert in_batches == [placed(Case(seed, seed % 2)) for seed in range(16, 28)]


@pytest.mark.parametrize("change", ["cordoned", "gone", "taken"])
def test_no_member_is_sent_to_a_node_that_is_lost_meanwhile(change):
    scheduler = cluster_of(gang(6))
    lost = midway(scheduler)[0]
    if change == "gone":
        scheduler.forget(node(lost))
    else:
        cordoned = replace(node(lost, "1"), cordoned=True)
        scheduler.observe(cordoned if change == "cordoned" else low([lost])[0])
    (decision,) = decisions(scheduler)
    assert len({each.node for each in decision} - {lost}) == 6


@pytest.mark.parametrize("end", ["a member goes", "all go", "a pause", "a step down"])
@pytest.mark.parametrize("kind", [AllocationKind.BIND, AllocationKind.NOMINATION])
def test_a_turn_that_ends_early_leaves_nothing_behind(end, kind):
    members = gang(6, priority=9)
    scheduler = cluster_of([*members, *(low() if kind is AllocationKind.NOMINATION else ())])
    midway(scheduler, kind)
    if end == "a pause":
        scheduler.allow_binding(False)
    elif end == "a step down":
        scheduler.step_down()
    else:
        for each in members if end == "all go" else members[-1:]:
            scheduler.forget(each)
        assert not decisions(scheduler)
    assert not scheduler.view.allocations
    assert not scheduler.view.pending_eviction
    assert len(settle(scheduler)) == (6 if end in ("a pause", "a step down") else 0)


def test_the_first_nomination_names_all_the_victims_and_the_gang_waits_for_the_last():
    scheduler = cluster_of([*low(), *gang(6, priority=9)])
    ((first, *rest),) = decisions(scheduler)
    assert {victim.node for victim in first.victims} == {each.node for each in (first, *rest)}
    assert not any(each.victims for each in rest)
    for victim in reversed(first.victims):
        assert kinds(scheduler) == {"NOMINATION": 6}
        assert "waits for pods" in scheduler.view.why_waiting("g0").message
        scheduler.forget(victim)
        found = decisions(scheduler)
    assert [len(each) for each in found] == [6]
    assert kinds(scheduler) == {"BIND": 6}


def test_later_batches_use_the_room_that_an_evicted_gang_leaves():
    theirs = [*low("aceg", metadata=member_of("x", 4)), *low("bdfh", metadata=member_of("y", 4))]
    theirs += low("ijkl", metadata=member_of("z", 4))
    scheduler = cluster_of([*theirs, *gang(8, priority=9)], NAMES + "ijkl")
    settle(scheduler)
    assert len(scheduler.view.pending_eviction) == 8


@pytest.mark.parametrize(("kept", "evicted"), [("2", 6), ("3", 0)])
def test_batches_together_take_no_share_below_its_guarantee(kept, evicted):
    shares = {"default": Share(guarantee={"cpu": "6"}), "other": Share(guarantee={"cpu": kept})}
    scheduler = cluster_of([*low(metadata={"namespace": "other"}), *gang(6)], shares=shares)
    scheduler.set_time(1.8e9)
    settle(scheduler)
    assert len(scheduler.view.pending_eviction) == len(scheduler.view.allocations) == evicted


def test_a_nomination_that_is_called_off_during_the_recheck_ends_them_all():
    scheduler = cluster_of([*low(), *gang(6, priority=9)])
    ((first, *_),) = decisions(scheduler)
    for victim in first.victims:
        scheduler.forget(victim)
    midway(scheduler)
    scheduler.release("g5", LASTING_FAILURE)
    assert not decisions(scheduler)
    assert not scheduler.view.allocations


def test_a_pod_of_higher_priority_need_not_wait_for_the_search_for_victims():
    scheduler = cluster_of([*low(), *gang(6, priority=9)])
    midway(scheduler, AllocationKind.NOMINATION)
    scheduler.observe(node("z", "500m"))
    scheduler.observe(pod("urgent", "500m", priority=10))
    assert [len(each) for each in decisions(scheduler)] == [1, 6]


def test_a_degraded_gangs_room_is_kept_and_taken_up_again():
    members = [replace(each, node=name) for each, name in zip(gang(8), NAMES, strict=True)]
    scheduler = cluster_of([*members, pod("rival")])
    for each in members[1:]:
        scheduler.forget(each)
    assert not settle(scheduler)
    assert {each.node for each in scheduler.view.allocations.values()} == set(NAMES[1:])
    for each in members[1:]:
        assert kinds(scheduler) == {"PLACEHOLDER": 7}
        scheduler.observe(replace(each, uid=f"{each.uid}-next", node=""))
        settle(scheduler)
    assert kinds(scheduler) == {"BIND": 7}
    assert "rival" not in scheduler.view.allocations


def test_an_error_in_a_later_batch_costs_only_the_gang(monkeypatch):
    scheduler, blamed = cluster_of([*gang(6), pod("other")]), set()
    scheduler.on_error = lambda each, _: blamed.add(each.name)
    midway(scheduler)
    monkeypatch.setattr(first_fit, "fill", None)
    assert list(settle(scheduler)) == ["other"]
    assert (len(blamed), list(scheduler.view.allocations)) == (6, ["other"])


def test_the_status_that_podyard_writes_on_members_does_not_remake_their_unit(monkeypatch):
    members = [pod(f"m{n}", priority=1, metadata=member_of("g", 6)) for n in range(6)]
    scheduler = cluster_of([*low(), *members])
    nominated = {each.pod.uid: each.node for each in decisions(scheduler)[0]}
    remade, make = [], GangQueue._unit
    monkeypatch.setattr(GangQueue, "_unit", lambda *given: remade.append(1) or make(*given))

    for each in members:
        later = replace(each, version=each.version + 1, nominated_node=nominated[each.uid])
        scheduler.observe(later)
        assert decisions(scheduler) == []
        assert scheduler.view.pending[each.uid].version == later.version
    assert remade == []

    scheduler.observe(replace(later, version=later.version + 1, gates=("wait",)))
    decisions(scheduler)
    assert remade
