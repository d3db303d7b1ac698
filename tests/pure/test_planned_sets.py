"""Planned sets in the scheduler: triggers, stored plans, and rounds of planning."""

import random

import msgspec
import pytest

from podyard.kube.planners import PlannerService
from podyard.model.planning import Entry, SchedulePlan, decode_trigger, plan_name
from podyard.scheduler.filters import registry
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.planned_sets import join_time
from podyard.scheduler.search.planned import drafts
from podyard.scheduler.values.steps import to_the_end
from podyard.settings.placement import ScoringSettings
from tests.builders import node, pod, stored
from tests.planned_builders import SET, trigger
from tests.pure.asking import explain
from tests.pure.yard import HOST, affinity, scheduler_with, selecting, settle, spread

NODES = [node(name, labels={"zone": zone}) for name, zone in zip("abc", "xxy", strict=True)]


def member(name, cpu="1", labels=None, **fields):
    return pod(name, cpu, labels={SET: "s", **(labels or {})}, **fields)


def gate(*given, **fields):
    return decode_trigger(msgspec.json.encode(stored(trigger("s", *given, **fields))))


def plan(**nodes):
    entries = {k: v if isinstance(v, Entry) else Entry(v) for k, v in nodes.items()}
    return SchedulePlan("plan", "default", plan_name("default", "s"), 1, entries)


class World:
    """A scheduler with the set `s`, which is told of objects as the daemon would tell it."""

    def __init__(self, *items, **settings):
        self.scheduler = scheduler_with(NODES, **settings)
        self.cluster, self.sets = self.scheduler._cluster, self.scheduler.sets
        self.see(*items)

    @property
    def set(self):
        return self.sets.all["default", plan_name("default", "s")]

    def see(self, *items, now=0):
        for item in items:
            if hasattr(item, "shape"):
                self.scheduler.observe(item)
            self.sets.observe(item, now)

    def lose(self, item):
        self.scheduler.forget(item)
        self.sets.forget(item)

    def plan(self, **answers):
        pods = self.set.waiting()
        if answers:
            planned = to_the_end(self.set.round_by_planners(pods, answers))
        else:
            planned = to_the_end(self.set.round_by_scheduler(pods))
        self.set.propose(planned)
        self.see(plan(**self.set.wanted(planned.nodes)))
        self.set.conclude(planned)
        return planned.planner

    def planned(self):
        return {name: entry.node for name, entry in self.set.wanted({}).items()}

    def why_waiting(self, name):
        settle(self.scheduler)
        return self.scheduler.view.why_waiting(name)


def test_plans_have_pallets_names_where_those_are_legal():
    assert plan_name("default", "planner-podset") == "planner-podset-d4cd7dc68"
    assert plan_name("default", "v1.2").startswith("v1.2-")
    odd = {plan_name("default", name) for name in ("My_Set", "my_set", "my-set")}
    assert len(odd) == 3
    assert all(name.startswith("my-set-") for name in odd)
    assert plan_name("default", "a..b").startswith("a--b-")


def test_a_pod_is_held_until_its_trigger_opens_and_it_is_planned():
    world = World(member("p"), plan(p="c"), member("q"))
    assert "no ScheduleTrigger" in world.why_waiting("p").message
    world.see(gate("Planning", quiet="soon"))
    assert "soon, is not a duration" in world.why_waiting("p").message
    assert world.set.opens_at is None
    world.see(gate())
    assert settle(world.scheduler) == {"p": "c"}
    assert world.why_waiting("q").message.startswith("nil-assignment-state")
    world.see(pod("q"))  # without the label
    assert list(settle(world.scheduler)) == ["q"]


def test_quiet_time_counts_from_the_newest_pod_even_after_a_restart():
    def born(name, second):
        return member(name, metadata={"creationTimestamp": f"1970-01-01T00:00:{second}Z"})

    world = World(gate("Planning", quiet="1m"))
    assert world.set.opens_at is None
    for each in (born("new", 30), born("old", 10)):
        world.see(each, now=join_time(each, 80, watched=False))
    assert world.set.opens_at == 31 + 60
    world.see(born("old", 10), now=85)
    assert world.set.opens_at == 31 + 60
    late = born("labelled-late", 20)
    world.see(late, now=join_time(late, 88, watched=True))
    assert world.set.opens_at == 88 + 60


@pytest.mark.parametrize(
    ("strategy", "one", "two", "winner"),
    [
        ("pack", "a a a", "a a b", "two"),  # only two fit on a node
        ("pack", "a a", "a b c", "two"),
        ("pack", "a a gone", "a b c", "two"),
        ("pack", "a b c", "a a b", "two"),
        ("spread", "a a b", "a b c", "two"),
        ("pack", "b b c", "a a b", "one"),
    ],
)
def test_the_best_plan_wins(strategy, one, two, winner):
    world = World(
        gate(), *(member(n, "2") for n in "pqr"), scoring=ScoringSettings(strategy=strategy)
    )
    answers = {"two": dict(zip("pqr", two.split(), strict=False))}
    answers["one"] = dict(zip("pqr", one.split(), strict=False))
    assert world.plan(**answers) == winner
    assert settle(world.scheduler) == answers[winner]


def test_a_plan_that_evicts_loses_to_one_that_does_not_and_is_followed_if_alone():
    world = World(gate(), pod("low", "4", nodeName="a"), member("p", priority=5))
    assert world.plan(one={"p": "a"}, two={"p": "b"}) == "two"
    assert world.plan(one={"p": "a"}) == "one"
    [allocation] = world.scheduler.schedule_one()
    assert (allocation.node, [victim.name for victim in allocation.victims]) == ("a", ["low"])


def test_assignments_are_checked_together_in_any_order_and_leave_no_trace():
    tag = {"app": "x"}
    pods = [member(name, labels=tag, **spread(tag, "zone")) for name in "pqrs"]
    pods.insert(0, member("fan", **affinity(near=[selecting(tag, HOST)])))
    pods.append(member("shy", **affinity(apart=[selecting(tag, HOST)])))
    world = World(gate(), *pods)
    answer = {"fan": "c", "p": "a", "q": "a", "r": "c", "s": "c", "shy": "a"}
    before = dict(world.cluster.planned_node_of)
    draft = to_the_end(drafts.check(world.cluster, pods, answer))
    assert set(draft.nodes) == {"fan", *"pqrs"}
    assert "anti-affinity" in draft.rejected["shy"]
    assert (world.cluster.planned_node_of, world.cluster.allocations) == (before, {})
    world.plan(one=answer)
    assert settle(world.scheduler) == dict(draft.nodes)
    assert world.why_waiting("shy").message.startswith(
        "pod-cannot-be-assigned: planner one chose node a"
    )


@pytest.mark.parametrize("sizes", [1, 90])
def test_a_plan_that_fills_one_zone_after_another_takes_a_few_tries_a_pod(sizes, monkeypatch):
    tag = {"app": "x"}
    nodes = [node(f"n{i}", labels={"zone": f"z{i // 30}"}) for i in range(90)]
    pods = [
        member(f"p{i:02}", f"{100 + i % sizes}m", labels=tag, **spread(tag, "zone"))
        for i in range(90)
    ]
    world = World(gate(), *pods)
    for each in NODES:
        world.scheduler.forget(each)
    for each in nodes:
        world.scheduler.observe(each)
    tries, rejected_nodes = [], FilterChain.rejected_nodes
    monkeypatch.setattr(
        FilterChain, "rejected_nodes", lambda *a: tries.append(a) or rejected_nodes(*a)
    )
    answer = {each.name: f"n{i}" for i, each in enumerate(pods)}
    world.plan(one=answer)
    assert settle(world.scheduler) == answer
    assert 0 < len(tries) < 10 * len(pods)


@pytest.mark.parametrize("seed", range(40))
def test_barriers_change_no_decision(seed, monkeypatch):
    def story():
        dice, tag = random.Random(seed), {"app": "x"}
        pods = [
            pod(
                f"p{i}",
                dice.choice(["250m", "500m", "2"]),
                labels=tag,
                **spread(tag, dice.choice(["zone", "zone", HOST]), maxSkew=dice.choice([1, 1, 2])),
            )
            for i in range(30)
        ]
        scheduler, decisions = scheduler_with(NODES), []
        for each in pods:
            scheduler._cluster.planned_node_of[each.uid] = (dice.choice("abc"),)
            scheduler.observe(each)
        while pods:
            decisions += settle(scheduler).items()
            scheduler.forget(pods.pop(dice.randrange(len(pods))))
        return decisions

    with_barriers = story()
    monkeypatch.setattr("podyard.scheduler.filters.spread.barrier", lambda *_: None)
    assert with_barriers == story() != []


def test_only_a_pod_that_no_node_could_take_is_unschedulable():
    world = World(gate(), plan(p="a"), member("p", "3"), pod("x", "2", nodeName="a"))
    assert world.why_waiting("p").reason == "WaitingForPlan"
    explanation = explain(world.scheduler, world.scheduler.view.pending["p"])
    assert "1 Insufficient cpu, 2 node(s) were not its planned node a" in explanation.message
    assert {advice.node for advice in explanation.changes} == {"a"}
    world.see(pod("y", "2", nodeName="b"), pod("z", "2", nodeName="c"))
    world.scheduler.requeue_all()
    assert world.why_waiting("p").reason == "Unschedulable"


def test_the_scheduler_plans_a_set_as_a_whole():
    sizes = {"p": "1", "q": "1", "r": "1", "x": "3", "y": "3", "z": "3"}
    assert len(settle(scheduler_with(NODES, [pod(*each) for each in sizes.items()]))) == 5
    world = World(gate(), *(member(*each) for each in sizes.items()))
    world.plan()
    planned = world.planned()
    assert settle(world.scheduler) == planned
    assert len(planned) == 6


def test_the_schedulers_own_plan_never_makes_a_pod_wait_or_evict():
    world = World(gate(), member("p", "4", priority=5), member("vast", "5"))
    world.plan()
    assert world.planned() == {"p": "a"}
    world.see(pod("low", nodeName="a"))
    assert settle(world.scheduler) == {"p": "b"}
    world.see(member("p", "4", priority=5, nodeName="b"))
    assert world.planned() == {"p": "b"}
    world.scheduler.observe(node("big", "8"))
    assert settle(world.scheduler) == {"vast": "big"}


def test_the_first_pod_with_anywhere_to_go_is_the_one_asked_about():
    full = [pod(f"on-{name}", "4", nodeName=name, priority=ord(name)) for name in "cab"]
    pods = [member("vast", "5", priority=999), member("p", priority=999)]
    cluster = World(gate(), *full, *pods).cluster
    assert to_the_end(drafts.find_eligible(cluster, pods)) == (pods[1], ["a"])
    assert to_the_end(drafts.find_eligible(cluster, pods[:1])) is None
    assert registry.FILTERS.pre_filter(cluster, pods[1])


def test_an_entry_is_for_one_pod_and_not_for_the_next_of_its_name():
    first, second = (member("p", metadata={"uid": uid}) for uid in ("one", "two"))
    restarted = World(gate(), plan(p=Entry("b", "one"), gone=Entry("a", "x"), coming="c"), second)
    assert restarted.planned() == {"coming": "c"}
    watching = World(gate(), plan(p="b"), first)
    watching.lose(first)
    watching.see(second)
    assert (watching.planned(), settle(watching.scheduler)) == ({}, {})


def test_another_schedulers_set_is_left_alone_and_nothing_is_kept_of_one_that_has_gone():
    theirs = member("p", schedulerName="podset-planner-scheduler")
    world = World(theirs, plan(p="a"), opened := gate())
    assert not world.set.ours
    world.lose(theirs)
    assert not world.set.ours
    world.see(ours := member("q"))
    world.lose(ours)
    world.sets.forget(opened)
    world.sets.forget(plan())
    assert (world.sets.all, world.cluster.planned_node_of) == ({}, {})


def in_gang(name, cpu="3", **fields):
    notes = {"annotations": {"podyard/min-members": "2", **fields.pop("notes", {})}}
    return member(name, cpu, {"podyard/gang": "g"}, metadata=notes, **fields)


def test_a_set_that_is_a_gang_goes_whole_to_its_planned_nodes_or_not_at_all():
    world = World(gate(), in_gang("p"), in_gang("q"))
    world.plan(one={"p": "c", "q": "c"})
    assert "planner one chose node c, which cannot take it" in world.why_waiting("p").message
    assert not world.cluster.allocations
    world.plan(one={"p": "c", "q": "b"})
    world.see(rival := pod("rival", "2", nodeName="b"))
    assert (world.why_waiting("p").reason, world.cluster.allocations) == ("WaitingForPlan", {})
    world.lose(rival)
    assert settle(world.scheduler) == {"p": "c", "q": "b"}


def test_the_scheduler_plans_a_gang_within_one_zone():
    zonal = {"notes": {"podyard/same-topology": "zone"}}
    world = World(gate(), pod("x", nodeName="c"), in_gang("p", **zonal), in_gang("q", **zonal))
    world.plan()
    planned = world.planned()
    assert (set(planned.values()), settle(world.scheduler)) == ({"a", "b"}, planned)


def test_a_gang_keeps_a_lost_members_capacity_while_the_replacement_is_planned():
    lost = in_gang("q", nodeName="b")
    world = World(gate(), in_gang("p", nodeName="a"), lost, pod("x", "4", nodeName="c"))
    world.see(pod("rival", "3"))
    world.lose(lost)
    assert not settle(world.scheduler)
    world.see(replacement := in_gang("r"))
    assert not settle(world.scheduler)
    assert to_the_end(drafts.find_eligible(world.cluster, [replacement])) == (replacement, ["b"])
    world.plan(one={"r": "b"})
    assert settle(world.scheduler) == {"r": "b"}


BALANCED = {"loadBalancer": {"ingress": [{"hostname": "lb.example"}]}}


@pytest.mark.parametrize(
    ("spec", "status", "inside", "outside", "port"),
    [
        ({"type": "ExternalName", "externalName": "far.example."}, {}, *["far.example"] * 2, 7309),
        ({"ports": [{"port": 80}, {"port": 7309}]}, {}, "p.lab.svc", None, 7309),
        (
            {"ports": [{"port": 80}, {"port": 9, "name": "grpc"}]},
            BALANCED,
            "p.lab.svc",
            "lb.example",
            9,
        ),
        ({"ports": [{"port": 5, "protocol": "UDP"}, {"port": 6}]}, {}, "p.lab.svc", None, 6),
        ({"externalIPs": ["192.0.2.7"]}, {}, "p.lab.svc", "192.0.2.7", 7309),
    ],
)
def test_a_services_address_depends_on_where_we_are(spec, status, inside, outside, port):
    manifest = {"metadata": {"name": "p", "namespace": "lab"}, "spec": spec, "status": status}
    service = msgspec.convert(manifest, PlannerService)
    assert (service.direct_host(True), service.direct_host(False)) == (inside, outside)
    assert service.port.port == port
