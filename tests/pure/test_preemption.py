import random

import pytest
from msgspec.structs import replace

from podyard.model.budget import DisruptionBudget
from podyard.model.selectors import LabelSelector
from podyard.scheduler.values.allocation import AllocationKind
from podyard.settings.placement import PreemptionSettings
from tests.builders import container, node, pod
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

WEB = {"app": "web"}
PORT = {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}


def running(name, cpu="1", on="node", started=0, **fields):
    status = {"startTime": f"2026-01-01T00:00:{started:02}Z"}
    return pod(name, cpu, nodeName=on, status=status, **fields)


def urgent(name="urgent", cpu="1", priority=100, **fields):
    return pod(name, cpu, priority=priority, **fields)


def victims(scheduler):
    settle(scheduler)
    return scheduler._cluster.pending_eviction


def bound_for(scheduler):
    settle(scheduler)
    allocations = scheduler._cluster.allocations.values()
    return {
        allocation.pod.name: allocation.node
        for allocation in allocations
        if allocation.kind is AllocationKind.BIND
    }


def budget(allowed, labels=WEB):
    return DisruptionBudget("b", "default", "b", 1, LabelSelector(labels), allowed, frozenset())


def test_one_pod_evicts_one_of_eleven_and_it_is_the_youngest():
    pods = [running(f"p{i}", started=i) for i in range(11)]
    assert victims(scheduler_with([node(cpu="11")], [*pods, urgent()])) == {"p10"}


@pytest.mark.parametrize(
    ("occupants", "fields", "expected"),
    [
        ([running("a", "2", priority=100), running("b", "2")], {"cpu": "3"}, ""),
        ([running("a", "4")], {"cpu": "5"}, ""),
        ([running("a", "4")], {"preemptionPolicy": "Never"}, ""),
        ([running("a", "4")], {"nodeSelector": {"disk": "ssd"}}, ""),
        ([running("a", "4")], {"schedulingGates": [{"name": "hold"}]}, ""),
        ([running("a", "4", labels=WEB)], affinity(near=[selecting(WEB, HOST)]), ""),
        ([running("a", "2", priority=2), running("b", "2", priority=1)], {}, "b"),
        ([running("a", "3", priority=2), running("b", "1", priority=1)], {"cpu": "2"}, "a"),
        ([running("a", **PORT), running("b", priority=-1)], PORT, "a"),
        ([running("a", labels=WEB), running("b")], affinity(apart=[selecting(WEB, HOST)]), "a"),
        ([running("a", **affinity(apart=[selecting(WEB, HOST)]))], {"labels": WEB}, "a"),
        (
            [running("a", labels=WEB), running("b", labels=WEB, started=1)],
            {"labels": WEB, **spread(WEB, HOST, minDomains=2, maxSkew=2)},
            "b",
        ),
    ],
)
def test_no_more_victims_than_needed_and_none_in_vain(occupants, fields, expected):
    assert victims(scheduler_with([node()], [*occupants, urgent(**fields)])) == set(expected)


@pytest.mark.parametrize(("whose", "expected"), [("own", ""), ("any", "a"), ("none", "")])
def test_the_pods_of_other_schedulers(whose, expected):
    pods = [running("a", "4", schedulerName="default-scheduler"), urgent()]
    scheduler = scheduler_with([node()], pods, preemption=PreemptionSettings(victims=whose))
    assert victims(scheduler) == set(expected)


def test_when_it_is_off_the_pod_says_so():
    pods = [running("a", "4"), urgent()]
    scheduler = scheduler_with([node()], pods, preemption=PreemptionSettings(victims="none"))
    assert not victims(scheduler)
    message = scheduler.view.why_waiting("urgent").message
    assert message.endswith("cpu. Preemption is off: preemption.victims is none.")


@pytest.mark.parametrize(
    ("on_a", "on_b", "expected"),
    [
        ([("x", "4", 2, 0)], [("y", "2", 1, 0), ("z", "2", 1, 0)], "yz"),
        ([("y", "2", 1, 0), ("z", "2", 1, 0)], [("x", "4", 1, 0)], "x"),
        ([("x", "4", 1, 0)], [("y", "4", 1, 9)], "y"),
    ],
)
def test_the_node_with_the_lowest_then_fewest_then_youngest_victims(on_a, on_b, expected):
    pods = [
        running(name, cpu, on, started, priority=priority)
        for on, rows in {"a": on_a, "b": on_b}.items()
        for name, cpu, priority, started in rows
    ]
    assert victims(scheduler_with([node("a"), node("b")], [*pods, urgent(cpu="4")])) == set(
        expected
    )


@pytest.mark.parametrize(
    ("limit", "preemptors", "expected"),
    [
        (budget(0), 1, {"db"}),
        (budget(1), 1, {"web-1"}),
        (budget(1), 2, {"web-1", "db"}),
        (budget(0), 2, {"db", "web-1"}),  # a budget gives way when nothing else will do
        (budget(0, labels={}), 1, {"web-1"}),
    ],
)
def test_disruption_budgets(limit, preemptors, expected):
    pods = [running(f"web-{i}", "4", on, i, labels=WEB) for i, on in enumerate("ab")]
    pods += [
        running("db", "4", "c", priority=5),
        *(urgent(f"u{i}", "4") for i in range(preemptors)),
    ]
    assert victims(scheduler_with(map(node, "abc"), [limit, *pods])) == expected


def test_the_freed_capacity_is_kept_until_the_last_victim_has_left():
    first, second = running("first", "2"), running("second", "2")
    scheduler = scheduler_with([node()], [first, second, urgent(cpu="4"), pod("small")])
    assert victims(scheduler) == {"first", "second"}
    scheduler.observe(replace(second, terminating=True))
    scheduler.forget(first)
    assert bound_for(scheduler) == {}
    assert scheduler.view.why_waiting("urgent").reason == "WaitingForPreemption"
    scheduler.forget(second)
    assert bound_for(scheduler) == {"urgent": "node"}
    assert not scheduler._cluster.pending_eviction


def test_each_of_two_preemptors_on_one_node_goes_as_soon_as_there_is_capacity():
    first, second = running("first", "2"), running("second", "2", priority=1)
    scheduler = scheduler_with([node()], [first, second, urgent("x", "2"), urgent("y", "2")])
    assert victims(scheduler) == {"first", "second"}
    scheduler.forget(second)
    assert bound_for(scheduler) == {"x": "node"}
    assert scheduler.still_allowed("x")
    scheduler.forget(first)
    assert bound_for(scheduler) == {"x": "node", "y": "node"}


@pytest.mark.parametrize(("nodes", "expected"), [("aa", {"web-0", "web-1"}), ("ab", set())])
def test_a_zone_is_cleared_only_if_all_that_bar_it_are_on_one_node(nodes, expected):
    pods = [running(f"web-{i}", on=on, labels=WEB) for i, on in enumerate(nodes)]
    pods.append(urgent(**affinity(apart=[selecting(WEB, "zone")])))
    assert victims(scheduler_with([node(n, labels={"zone": "x"}) for n in "ab"], pods)) == expected


def test_nobody_is_evicted_to_free_capacity_beside_a_pod_that_is_terminating():
    """More nodes than are compared would have been cheaper."""
    zones = {f"n{i}": "old" for i in range(30)} | {"dear": "new"}
    pods = [running(f"on-{on}", "4", on, priority=int(on == "dear")) for on in zones]
    leaving, staying = (running(f"web-{on}", "0", on, labels=WEB) for on in ("n0", "dear"))
    pods += [replace(leaving, terminating=True), staying]
    pods.append(urgent(**affinity(near=[selecting(WEB, "zone")])))
    scheduler = scheduler_with([node(on, labels={"zone": zones[on]}) for on in zones], pods)
    assert victims(scheduler) == {"on-dear"}


@pytest.mark.parametrize("members", [0, 2])
@pytest.mark.parametrize(
    "constraint",
    [affinity(near=[selecting(WEB, "zone")]), spread(WEB, HOST)],
    ids=["near", "spread"],
)
def test_nobody_is_evicted_to_run_beside_another_s_victim_unless_it_is_spared(members, constraint):
    web = running("web", "4", "a", labels=WEB, priority=150)
    pods = [web, running("low", "4", "b"), urgent("first", "4", 200, nodeSelector={HOST: "a"})]
    fields = {"metadata": member_of("g", members) if members else {}, **constraint}
    waiting = [urgent(f"second{i}", **fields) for i in range(members or 1)]
    if "affinity" not in constraint:  # with `web` gone, these two skew node b
        pods += [running(f"peer{i}", "0", "b", labels=WEB, priority=150) for i in range(2)]
    scheduler = scheduler_with([node(on, labels={"zone": "x"}) for on in "ab"], pods + waiting)
    assert victims(scheduler) == {"web"}
    scheduler.release("first", LASTING_FAILURE)
    scheduler.spare([web])
    assert victims(scheduler) == {"low"}


def test_a_victim_that_leaves_requeues_no_pod_nominated_elsewhere():
    lesser = [running(f"{on}{i}", "2", on, started=i) for on in "ab" for i in range(2)]
    pods = [urgent(on, "2", nodeSelector={HOST: on}) for on in "ab"]
    scheduler = scheduler_with(map(node, "ab"), lesser + pods)
    assert victims(scheduler) == {"a1", "b1"}
    scheduler.forget(lesser[1])
    assert [allocation.pod.name for allocation in scheduler.schedule_one()] == ["a"]
    assert scheduler.schedule_one() is None


def test_a_nominated_pod_takes_capacity_that_comes_sooner_elsewhere():
    scheduler = scheduler_with([node()], [running("a", "4"), urgent()])
    settle(scheduler)
    scheduler.observe(node("new"))
    assert bound_for(scheduler) == {"urgent": "new"}


def test_a_nomination_is_given_up_when_its_node_is_cordoned():
    pods = [running("x", "4", "a"), running("y", "4", "b", priority=1), urgent()]
    scheduler = scheduler_with([node("a"), node("b")], pods)
    assert victims(scheduler) == {"x"}
    scheduler.observe(node("a", unschedulable=True))
    assert settle(scheduler) == {"urgent": "b"}


def test_a_higher_priority_takes_a_nomination_over_and_adds_no_victim():
    victim = running("victim", "4", "a")
    scheduler = scheduler_with([node("a")], [victim, urgent(cpu="4")])
    settle(scheduler)
    scheduler.observe(urgent("top", "4", priority=200))
    assert victims(scheduler) == {"victim"}
    scheduler.forget(victim)
    assert bound_for(scheduler) == {"top": "a"}
    assert scheduler.view.why_waiting("urgent").reason == "Unschedulable"


def test_after_a_restart_a_pod_waits_for_the_victims_that_are_leaving():
    leaving = replace(running("leaving", "4", "b", priority=5), terminating=True)
    pods = [running("cheaper", "4", "a"), leaving, urgent(status={"nominatedNodeName": "b"})]
    assert victims(scheduler_with([node("a"), node("b")], pods)) == {"leaving"}


def test_a_pod_preempts_once_an_equal_has_left():
    equal = running("equal", "2", priority=100)
    scheduler = scheduler_with([node()], [equal, running("low", "2"), urgent(cpu="4")])
    assert not victims(scheduler)
    scheduler.forget(equal)
    assert victims(scheduler) == {"low"}


@pytest.mark.parametrize("seed", range(25))
def test_under_churn_nothing_is_over_committed_and_no_pod_that_could_preempt_waits(seed):
    rng = random.Random(seed)
    scheduler = scheduler_with([node(name, "6") for name in "abc"])
    cluster = scheduler._cluster

    def cpus(pods):
        return sum(dict(each.shape.requests)["cpu"] for each in pods)

    def bind():
        for name, where in bound_for(scheduler).items():
            scheduler.observe(replace(scheduler.view.pending[name], node=where))
        for where in "abc":
            assert cpus(p for p in cluster.bound.values() if p.node == where) <= 6000

    for step in range(60):
        if rng.random() < 0.6:
            apart = affinity(apart=[selecting(WEB, HOST)]) if seed % 2 else {}
            fields = rng.choice([{}, {"labels": WEB, **apart}])
            scheduler.observe(
                urgent(f"p{step}", str(rng.randint(1, 4)), rng.randrange(9), **fields)
            )
        elif cluster.bound:
            chosen = cluster.bound[rng.choice(sorted(cluster.pending_eviction or cluster.bound))]
            scheduler.observe(replace(chosen, terminating=True))
            if rng.random() < 0.8:
                scheduler.forget(chosen)
        bind()
    while leaving := [p for p in cluster.bound.values() if p.uid in cluster.pending_eviction]:
        scheduler.forget(leaving[0])
        bind()
    assert not cluster.allocations
    for waiting in scheduler.view.pending.values():
        for where in "abc":
            staying = [
                p for p in cluster.occupants[where].values() if p.priority >= waiting.priority
            ]
            clash = seed % 2 and waiting.labels and any(p.labels for p in staying)
            assert clash or cpus([waiting, *staying]) > 6000


def test_a_nomination_stands_beside_that_of_the_pod_which_it_needs():
    near = urgent("near", **affinity(near=[selecting(WEB, HOST)]))
    low = running("low", "4")
    scheduler = scheduler_with([node()], [low, urgent("web", labels=WEB), near])
    settle(scheduler)
    assert scheduler.view.why_waiting("near").reason == "WaitingForPreemption"
    scheduler.forget(low)
    assert bound_for(scheduler) == {"web": "node", "near": "node"}
