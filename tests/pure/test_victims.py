"""Evictions that would be in vain, and victims that are spared when others would do."""

import pytest
from msgspec.structs import replace

from podyard.model.gang import STARTED
from podyard.model.meta import Owner
from podyard.scheduler.scores.avoided import Avoided
from podyard.scheduler.search.victims import for_pod, proposals
from podyard.scheduler.state.preemption_history import REMEMBERED_SECONDS
from podyard.scheduler.values.allocation import VolumeGrant
from podyard.settings.placement import PreemptionSettings
from tests.builders import node, pod
from tests.pure.test_preemption import WEB, bound_for, budget, running, urgent, victims
from tests.pure.yard import (
    HOST,
    LASTING_FAILURE,
    affinity,
    member_of,
    scheduler_with,
    selecting,
    settle,
)


def daemon(name, cpu="1", **fields):
    return replace(running(name, cpu, **fields), controller=Owner("DaemonSet", "d", "d", True))


def owned_by(owner, each):
    return replace(each, owner_pods=(owner,))


def full(names):
    """Return nodes of 2 CPUs, each filled by one pod."""
    nodes = [node(name, "2", labels={HOST: name}) for name in names]
    return nodes, [running(f"on-{name}", "2", on=name) for name in names]


@pytest.fixture(params=["lone", "gang"])
def wanting(request):
    """Return pods that need 2 CPUs in all."""
    if request.param == "lone":
        return [urgent(cpu="2")]
    return [urgent(name, metadata=member_of("g", 2)) for name in ("urgent", "mate")]


def test_a_mirror_pod_is_never_a_victim(wanting):
    pods = [replace(running("static"), mirror=True), *wanting]
    assert not victims(scheduler_with([node(cpu="2")], pods, preemption=PreemptionSettings("any")))


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ([running("task"), daemon("daemon", started=9)], "task"),
        ([running("task", priority=1), daemon("daemon")], "daemon"),
        (
            [
                running("task"),
                running("driver", started=9),
                owned_by("driver", running("x", on="b")),
            ],
            "task",
        ),
    ],
)
def test_daemons_and_drivers_are_spared_on_their_node(pods, expected):
    assert victims(scheduler_with([node(cpu="2")], [*pods, urgent()])) == {expected}


def test_more_victims_on_a_far_node_spare_a_daemon():
    nodes = [node(f"n{i:02}", "2") for i in range(60)]
    daemons = [daemon(f"d{i}", "2", on=f"n{i:02}") for i in range(59)]
    pods = [*daemons, running("x", on="n59"), running("y", on="n59"), urgent(cpu="2")]
    assert victims(scheduler_with(nodes, pods)) == {"x", "y"}


def test_executors_go_before_their_driver(wanting):
    executors = [owned_by("driver", running(name, on="b")) for name in "xy"]
    pods = [running("driver", "2", on="a", started=9), *executors, *wanting]
    assert victims(scheduler_with([node("a", "2"), node("b", "2")], pods)) == {"x", "y"}


def test_pods_that_own_each_other_can_be_evicted():
    pods = [owned_by("y", running("x")), owned_by("x", running("y", started=1)), urgent()]
    assert victims(scheduler_with([node(cpu="2")], pods)) == {"y"}


def test_a_victim_that_outstays_its_grace_period_is_given_up(wanting):
    nodes, pods = full("ab")
    scheduler = scheduler_with(nodes, [*pods, *wanting])
    assert victims(scheduler) == {"on-a"}
    scheduler.observe(replace(pods[0], terminating=True, deletion_due=30.0))
    scheduler.tick(89)
    assert victims(scheduler) == {"on-a"}
    scheduler.tick(91)
    assert victims(scheduler) == {"on-a", "on-b"}
    scheduler.forget(pods[1])
    assert set(bound_for(scheduler).values()) == {"b"}


@pytest.mark.parametrize("same_node", [False, True])
def test_a_victim_whose_deletion_was_refused_is_the_last_choice(wanting, same_node):
    nodes, pods = full("ab")
    if same_node:
        nodes, pods = [node("a")], [replace(each, node="a") for each in pods]
    scheduler = scheduler_with(nodes, [*pods, *wanting])
    scheduler._cluster.preemptions.deletion_refused("on-a" if not same_node else "on-b", 0)
    assert victims(scheduler) == {"on-a" if same_node else "on-b"}


def test_a_node_that_refused_the_bind_is_the_last_choice():
    nodes, pods = full("ab")
    scheduler = scheduler_with(nodes, [*pods, urgent(cpu="2")])
    scheduler._cluster.index(Avoided).refused("urgent", "a")
    assert victims(scheduler) == {"on-b"}


def test_a_bind_that_fails_after_evictions_stops_them_for_longer_each_time(wanting):
    nodes, (low,) = full("a")
    scheduler = scheduler_with(nodes, [low, *wanting])
    for times in (1, 2):
        assert victims(scheduler) == {"on-a"}
        scheduler.forget(low)
        assert "urgent" in bound_for(scheduler)
        for each in wanting:
            scheduler.release(each.uid, LASTING_FAILURE if each.uid == "urgent" else None)
        scheduler.observe(low)
        scheduler._backlog.end_backoff("urgent")
        scheduler.tick(scheduler._cluster.now + times * REMEMBERED_SECONDS - 2)
        assert not victims(scheduler)
        assert scheduler.view.why_waiting("urgent").message.endswith(
            "its bind failed after it last did."
        )
        scheduler.tick(scheduler._cluster.now + 2)


def test_a_barred_pod_takes_free_capacity_and_holds_up_none_of_its_class():
    nodes, pods = full("ab")
    scheduler = scheduler_with(nodes, [*pods, urgent(cpu="2")])
    settle(scheduler)
    scheduler.forget(pods[0])
    settle(scheduler)
    scheduler.release("urgent", LASTING_FAILURE)
    scheduler.observe(pods[0])
    scheduler._backlog.end_backoff("urgent")
    scheduler.observe(urgent("second", "2"))
    assert list(settle(scheduler)) == ["second"]
    scheduler.observe(node("c", "4"))
    assert bound_for(scheduler)["urgent"] == "c"


@pytest.mark.parametrize(
    ("fields", "deleted"),
    [
        ({"grants": (VolumeGrant("default", "c", "c", "node", ""),)}, False),
        ({"awaits_gang": True}, False),
        ({}, True),
    ],
)
def test_a_pod_with_no_binding_out_only_loses_its_allocation(wanting, fields, deleted):
    scheduler = scheduler_with([node(cpu="2")], [pod("waiting", "2")])
    settle(scheduler)
    scheduler._cluster.put(replace(scheduler._cluster.allocations["waiting"], **fields))
    for each in wanting:
        scheduler.observe(each)
    assert victims(scheduler) == ({"waiting"} if deleted else set())
    assert ("waiting" in scheduler._cluster.allocations) == deleted
    assert ("urgent" in bound_for(scheduler)) != deleted


@pytest.mark.parametrize(("priority", "spared"), [(100, True), (101, False)])
def test_the_partner_of_a_nominated_pod_is_spared_by_its_equals(wanting, priority, spared):
    near = urgent("near", "2", **affinity(near=[selecting(WEB, "zone")]))
    nodes = [node(name, "2", labels={"zone": "z"}) for name in "ab"]
    low = running("low", "2", on="a")
    scheduler = scheduler_with(nodes, [low, running("partner", "2", on="b", labels=WEB), near])
    assert victims(scheduler) == {"low"}
    for each in wanting:
        scheduler.observe(replace(each, priority=priority))
    settle(scheduler)
    assert bool(scheduler._cluster.nomination("near")) == spared
    if spared:
        assert scheduler._cluster.pending_eviction == {"low"}
        scheduler.forget(low)
        assert victims(scheduler) == {"partner"}, "once it has its place"


def test_a_unit_that_was_denied_a_nomination_is_tried_again():
    nodes, pods = full("a")
    scheduler = scheduler_with(nodes, [*pods, urgent(cpu="2")])
    while scheduler._cycle.preempt.may_nominate(scheduler._backlog.unit_of("urgent")):
        pass
    scheduler.tick(0.5)
    scheduler.schedule_one()
    scheduler.schedule_one()
    assert not scheduler._cluster.pending_eviction
    scheduler.tick(2)
    assert victims(scheduler) == {"on-a"}


def test_a_long_search_goes_on_in_steps_and_misses_nothing(monkeypatch):
    monkeypatch.setattr(for_pod, "_WORK_PER_CALL", 100)
    nodes = [node(f"n{i:02}", "2") for i in range(40)]
    pods = [running(f"p{i}", "2", on=f"n{i:02}", labels=WEB, started=i) for i in range(40)]
    for last, expected in ((pods[-1], "p39"), (running("free", "2", on="n39"), "free")):
        scheduler = scheduler_with(nodes, [budget(0), *pods[:-1], last, urgent(cpu="2")])
        assert scheduler.schedule_one() == []
        assert victims(scheduler) == {expected}


def test_a_gang_with_too_many_constraints_is_rejected_without_a_search():
    terms = [selecting({"app": str(n)}, HOST) for n in range(600)]
    like = urgent(metadata=member_of("g", 40), **affinity(apart=terms))
    members = [replace(like, uid=f"m{i}", name=f"m{i}") for i in range(40)]
    scheduler = scheduler_with([node(cpu="40")], [running("low"), *members])
    assert not settle(scheduler)
    assert "more than 20,000 pod affinity terms" in scheduler.view.why_waiting("m0").message


def test_victims_that_kube_scheduler_proposes_are_judged_as_our_own():
    on = {
        "a": replace(running("static", on="a"), mirror=True),
        "b": replace(running("stuck", on="b"), terminating=True, deletion_due=-100.0),
        "c": daemon("daemon", on="c"),
        "d": running("task", on="d", priority=1),
        "e": running("least", on="e"),
    }
    cluster = scheduler_with(map(node, on), on.values())._cluster
    proposed = proposals.permitted(cluster, urgent(), {n: [each.uid] for n, each in on.items()})
    assert list(proposed) == ["c", "d", "e"]
    assert proposals.preferred(cluster, urgent(), proposed) == ["e", "d"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("created", "started"), [(10.0, True), (99.0, False)])
def test_the_mark_on_a_failed_member_speaks_for_its_own_run_only(order, created, started):
    member = running("m", metadata=member_of("g", 3))
    marks = {**member.annotations, STARTED: "true"}
    failed = replace(member, uid="failed", phase="Failed", annotations=marks, started=20.0)
    healthy = [replace(member, uid=uid, created=created) for uid in "xy"]
    scheduler = scheduler_with([node()], [failed, *healthy][::order])
    assert scheduler._backlog.gangs.of_pod["x"].started == started


@pytest.mark.parametrize(("protected", "expected"), [(True, "on-a"), (False, "on-b")])
def test_failed_pods_on_a_node_are_no_cause_to_break_a_budget(wanting, protected, expected):
    nodes, (on_a, on_b) = full("ab")
    pods = [on_a, replace(on_b, labels=WEB), budget(0 if protected else 1), *wanting]
    scheduler = scheduler_with(nodes, pods)
    for n in range(5):
        failed = replace(pod(f"typo{n}", nodeName="a"), phase="Failed")
        scheduler._cluster.index(Avoided).ended(failed)
    assert victims(scheduler) == {expected}


@pytest.mark.parametrize("same_node", [False, True])
@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"terminating": True, "deletion_due": 3600.0}, "on-a"),
        ({"terminating": True, "deletion_due": 3601.0}, "on-b"),
        ({"grace_period": 3600, "priority": -1}, "on-a"),
        ({"grace_period": 3601, "priority": -1}, "on-b"),
    ],
)
def test_a_victim_that_may_take_over_an_hour_is_a_last_resort(wanting, state, expected, same_node):
    nodes, pods = full("ab")
    if same_node:
        nodes, pods = [node("a")], [replace(each, node="a") for each in pods]
    slow = replace(pods[0], **state)
    assert victims(scheduler_with(nodes, [slow, pods[1], *wanting])) == {expected}
    assert victims(scheduler_with([node("a", "2")], [slow, *wanting])) == {"on-a"}


def test_a_preemptor_whose_victims_never_leave_pauses_for_longer_each_time(wanting):
    nodes, pods = full("abcdef")
    scheduler = scheduler_with(nodes, [*pods, *wanting])
    evicted_at = {}
    for now in range(0, 1000, 10):
        scheduler.tick(now)
        for uid in victims(scheduler) - evicted_at.keys():
            evicted_at[uid] = now
            stuck = replace(
                scheduler._cluster.bound[uid], terminating=True, deletion_due=now + 30.0
            )
            scheduler.observe(stuck)
    assert list(evicted_at.values()) == [0, 90, 300, 630]
    assert scheduler.view.why_waiting("urgent").message.endswith("that it evicted have not left.")
