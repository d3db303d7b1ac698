"""Lone pods through the facade: their order, parking and requeueing, and allocations."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from podyard.model.meta import Value
from podyard.scheduler.filters import registry
from podyard.scheduler.filters.filter import Filter, FilterChain
from podyard.scheduler.filters.stuck_binds import StuckBinds
from podyard.scheduler.values.events import GrantsChanged, ObjectChanged
from podyard.scheduler.values.unschedulable import Unschedulable
from tests.builders import node, pod
from tests.pure.yard import LASTING_FAILURE, member_of, scheduler_with, settle


def born(second):
    return {"creationTimestamp": f"2026-01-01T00:00:{second:02}Z"}


def test_priority_goes_first_and_then_age():
    pods = [
        pod("young", "2", metadata=born(9)),
        pod("old", "1", metadata=born(1)),
        pod("urgent", "1", metadata=born(30), priority=5),
        pod("same-second", "1", metadata=born(9)),
    ]
    assert list(settle(scheduler_with([node(cpu="8")], pods))) == [
        "urgent",
        "old",
        "young",
        "same-second",
    ]


def test_other_schedulers_pods_and_terminating_pods_are_left_alone():
    pods = [
        pod("theirs", schedulerName="default-scheduler"),
        pod("leaving", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
    ]
    assert settle(scheduler_with([node()], pods)) == {}


def test_a_pod_that_cannot_fit_holds_up_no_other():
    assert settle(scheduler_with([node()], [pod("big", "9"), pod("small")])) == {"small": "node"}


def test_a_waiting_pod_is_tried_again_only_after_a_change_that_could_help():
    small, large = pod("small", "1", nodeName="node"), pod("large", "3", nodeName="node")
    scheduler = scheduler_with([node()], [small, large, pod("waiting", "3")])
    settle(scheduler)
    scheduler.observe(node())  # a heartbeat
    scheduler.observe(replace(large, phase="Running"))
    scheduler.forget(small)
    assert scheduler.schedule_one() is None
    scheduler.observe(replace(large, phase="Succeeded"))
    assert settle(scheduler) == {"waiting": "node"}


def test_news_is_a_new_cause_and_not_a_new_count():
    scheduler = scheduler_with([node("a")], [pod("first", "9")])
    settle(scheduler)
    assert scheduler.take_news() == {"first"}
    scheduler.observe(node("b"))
    scheduler.observe(pod("second", "9"))
    settle(scheduler)
    assert scheduler.take_news() == {"second"}
    scheduler.observe(node("b", unschedulable=True))
    settle(scheduler)
    assert scheduler.take_news() == {"first", "second"}


def test_a_pod_that_backs_off_gives_up_its_capacity_and_keeps_its_place():
    scheduler = scheduler_with([node()], [pod(name, "4") for name in ("first", "second", "third")])
    assert settle(scheduler) == {"first": "node"}
    scheduler.release("first", LASTING_FAILURE)
    assert settle(scheduler) == {"second": "node"}
    scheduler._backlog.end_backoff("first")
    scheduler.forget(scheduler.view.pending["second"])
    assert settle(scheduler) == {"first": "node"}


def test_an_allocation_is_no_longer_allowed_once_its_node_is_cordoned():
    scheduler = scheduler_with([node()], [pod(cpu="4")])
    settle(scheduler)
    assert scheduler.still_allowed("pod")
    scheduler.observe(node(unschedulable=True))
    assert not scheduler.still_allowed("pod")
    assert scheduler._cluster.allocations["pod"].node == "node"


@pytest.mark.parametrize("seed", range(25))
def test_under_churn_no_node_is_over_committed_and_no_pod_that_fits_is_left(seed):
    rng = random.Random(seed)
    scheduler = scheduler_with([])
    sizes, cpus, places = {}, {}, {}

    def free():
        used = Counter()
        for name, where in places.items():
            used[where] += cpus[name]
        return {name: size - used[name] for name, size in sizes.items()}

    for step in range(150):
        action, host = rng.random(), f"n{rng.randrange(5)}"
        if action < 0.1:
            sizes[host] = rng.choice([2, 4, 8])
            scheduler.observe(node(host, str(sizes[host])))
        elif action < 0.13 and host in sizes:
            scheduler.forget(node(host, str(sizes.pop(host))))
        elif action < 0.6:
            cpus[f"p{step}"] = rng.randint(1, 5)
            scheduler.observe(
                pod(
                    f"p{step}",
                    str(cpus[f"p{step}"]),
                    preemptionPolicy="Never",
                    priority=rng.randrange(3),
                )
            )
        elif action < 0.8 and cpus:
            name = rng.choice(sorted(cpus))
            scheduler.forget(pod(name))
            del cpus[name]
            places.pop(name, None)
        elif scheduler._cluster.allocations:
            name = rng.choice(sorted(scheduler._cluster.allocations))
            if rng.random() < 0.5:
                scheduler.observe(replace(scheduler.view.pending[name], node=places[name]))
            else:
                scheduler.release(name)
                del places[name]
        if rng.random() < 0.5:
            continue
        for name, where in settle(scheduler).items():
            capacity = free()
            assert cpus[name] <= capacity[where]
            places[name] = where
        most = max(free().values(), default=0)
        waiting = [name for name in cpus if name not in places]
        assert all(cpus[name] > most and scheduler.view.why_waiting(name) for name in waiting)


class Licence(Value, frozen=True):
    name: str
    version: int = 0


def test_a_pod_waits_for_an_object_and_is_granted_it_until_its_allocation_ends(monkeypatch):
    def pre_filter(cluster, pod, scope):
        licence = cluster.store.get(Licence, "solver")
        if licence is None:
            return Unschedulable("Missing", "", (ObjectChanged(Licence, "solver"),))
        taken = licence in cluster.grants(Licence)
        return Unschedulable("Taken", "", (GrantsChanged(Licence),)) if taken else None

    licensed = Filter("licence", pre_filter=pre_filter, assume=lambda *_: (Licence("solver"),))
    for name, value in vars(FilterChain(*registry.FILTERS, licensed)).items():
        monkeypatch.setattr(registry.FILTERS, name, value)
    scheduler = scheduler_with([node()], [pod("first"), pod("second")])
    assert settle(scheduler) == {}
    scheduler.observe(Licence("other"))
    assert scheduler.schedule_one() is None
    scheduler.observe(Licence("solver"))
    assert settle(scheduler) == {"first": "node"}
    assert scheduler.still_allowed("first")
    assert scheduler.schedule_one() is None
    scheduler.forget(scheduler.view.pending["first"])
    assert settle(scheduler) == {"second": "node"}


def test_a_pinned_allocation_is_released_only_once_the_pod_has_a_later_version():
    scheduler = scheduler_with([node()], [first := pod()])
    settle(scheduler)
    scheduler.pin("pod")
    with pytest.raises(RuntimeError, match="Binding may land"):
        scheduler.release("pod")
    scheduler.observe(replace(first, version=first.version + 1))
    scheduler.release("pod")
    assert not scheduler.view.allocations


@pytest.mark.parametrize("pinned", [False, True])
def test_a_revocable_allocation_yields_without_an_eviction_until_it_is_pinned(pinned):
    scheduler, ended = scheduler_with([node()], [pod("low", "4")]), []
    scheduler.on_allocation_ended = ended.append
    settle(scheduler)
    scheduler.make_revocable("low")
    if pinned:
        scheduler.pin("low")
    scheduler.observe(pod("high", "4", priority=5))
    assert settle(scheduler) == {"high": "node"}
    assert [each.pod.name for each in ended] == ([] if pinned else ["low"])
    assert scheduler.view.pending_eviction == ({"low"} if pinned else set())


@pytest.mark.parametrize("passing", [False, True])
def test_only_a_failure_of_its_own_costs_a_preemptor_its_right_to_evict(passing):
    low, high = pod("low", "4", nodeName="node"), pod("high", "4", priority=5)
    scheduler = scheduler_with([node()], [low, high])
    settle(scheduler)
    scheduler.forget(low)
    settle(scheduler)
    scheduler.release("high", replace(LASTING_FAILURE, passing=passing))
    scheduler.observe(pod("next", "4", nodeName="node"))
    scheduler._backlog.end_backoff("high")
    settle(scheduler)
    assert bool(scheduler.view.pending_eviction) == passing


def test_an_error_costs_only_the_pods_that_cause_it(monkeypatch):
    def select_node(cluster, each):
        return 1 / 0 if each.name == "bad" else "node"

    monkeypatch.setattr("podyard.scheduler.actions.allocate.select_node", select_node)
    scheduler, blamed = scheduler_with([node()], [pod("bad", priority=1), pod("good")]), []
    with pytest.raises(ZeroDivisionError):
        scheduler.schedule_one()
    scheduler.on_error = lambda each, error: blamed.append(each.name)
    assert (settle(scheduler), blamed) == ({"good": "node"}, ["bad"])
    assert "ZeroDivisionError" in scheduler.view.why_waiting("bad").message


def test_stepping_down_gives_up_every_allocation_eviction_and_backoff():
    pods = [pod("low", "4", nodeName="a"), *(pod(name, "4", priority=5) for name in "pq")]
    scheduler = scheduler_with([node("a"), node("b")], [*pods, pod("r")])
    settle(scheduler)
    scheduler.pin("p")
    scheduler.release("r", LASTING_FAILURE)
    scheduler.step_down()
    view = scheduler.view
    assert [*view.allocations, *view.pending_eviction, *view.backed_off] == []
    assert settle(scheduler) == {"p": "b", "q": "a"}


@pytest.mark.parametrize("metadata", [{}, member_of("g", 1)])
@pytest.mark.parametrize("victim", ["running", "terminating", "gone"])
def test_a_throttle_ends_a_nomination_only_before_its_victims_leave(victim, metadata):
    low, high = pod("low", "4", nodeName="node"), pod("high", "4", priority=5, metadata=metadata)
    scheduler = scheduler_with([node()], [low, high])
    settle(scheduler)
    if victim == "terminating":
        scheduler.observe(replace(low, terminating=True))
    elif victim == "gone":
        scheduler.forget(low)
    scheduler.throttle("default", True)
    scheduler.requeue_all()
    settle(scheduler)
    scheduler.forget(low)
    scheduler.observe(pod("other", "4", metadata={"namespace": "other"}))
    settle(scheduler)
    ((uid, allocation),) = scheduler.view.allocations.items()
    assert (uid, allocation.kind) == ("other" if victim == "running" else "high", "bind")


@pytest.mark.parametrize(
    "fields",
    [
        {"metadata": {"namespace": "throttled"}},
        {"metadata": {"annotations": {"podyard/hold": "yes"}}},
        {"schedulingGates": [{"name": "later"}]},
        {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]},
    ],
    ids=["throttled", "held", "gated", "with no claim"],
)
def test_freed_capacity_is_not_offered_to_pods_that_wait_for_something_else(fields):
    running = pod("running", "2", nodeName="node")
    crowd = [pod(f"crowd-{n}", f"{n + 1}m", **fields) for n in range(50)]
    scheduler = scheduler_with([node()], [running, *crowd, pod("next", "4")])
    scheduler._cluster.index(StuckBinds).throttle("throttled", on=True)
    assert not settle(scheduler)
    scheduler.forget(running)
    assert [each.pod.name for each in scheduler.schedule_one()] == ["next"]
