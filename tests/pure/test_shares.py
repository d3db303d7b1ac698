"""Fair shares between namespaces, and their caps."""

import random
from collections import Counter

import pytest

from podyard.scheduler.state.shares import Shares
from podyard.settings.shares import Share
from tests.builders import node, pod
from tests.pure.asking import explain
from tests.pure.yard import scheduler_with, settle

GPU = "nvidia.com/gpu"


def team(namespace, count, cpu="1", **fields):
    metadata = {"namespace": namespace}
    return [pod(f"{namespace}-{i}", cpu, metadata=metadata, **fields) for i in range(count)]


def by_team(placed):
    return Counter(name.partition("-")[0] for name in placed)


def test_a_flood_that_came_first_gets_only_its_weighted_share():
    pods = team("flood", 200) + team("b", 20) + team("c", 20)
    scheduler = scheduler_with([node(cpu="16")], pods, shares={"c": Share(weight=2)})
    assert by_team(settle(scheduler)) == {"flood": 4, "b": 4, "c": 8}


def test_what_one_team_leaves_idle_goes_to_the_others():
    scheduler = scheduler_with(
        [node(cpu="8")], team("a", 20) + team("b", 1), shares={"b": Share(weight=9)}
    )
    assert by_team(settle(scheduler)) == {"a": 7, "b": 1}


def test_priority_comes_before_share_and_age_after_it():
    pods = team("a", 2) + team("b", 2) + team("c", 2, priority=1)
    placed = settle(scheduler_with([node(cpu="8")], pods))
    assert list(placed) == ["c-0", "c-1", "a-0", "b-0", "a-1", "b-1"]


def test_a_share_is_that_of_the_dominant_resource():
    pods = team("gpus", 9, "100m", requests={GPU: 1}) + team("cpus", 9)
    scheduler = scheduler_with([node(cpu="8", allocatable={GPU: "4"})], pods)
    assert by_team(list(settle(scheduler))[:6]) == {"gpus": 2, "cpus": 4}


@pytest.mark.parametrize(("pool", "winner"), [({}, "b-0"), ({"pool": "x"}, "a-0")])
def test_pods_of_other_schedulers_count_unless_there_is_a_pool(pool, winner):
    other = pod("web", metadata={"namespace": "a"}, schedulerName="other", nodeName="node")
    pods = [other, *team("a", 1), *team("b", 1)]
    scheduler = scheduler_with([node(cpu="2", labels={"pool": "x"})], pods, node_selector=pool)
    assert list(settle(scheduler)) == [winner]


def test_a_cap_holds_pods_until_their_namespace_gives_capacity_back():
    pods = [*team("a", 4), pod("huge", "3", metadata={"namespace": "a"})]
    scheduler = scheduler_with([node(cpu="8")], pods, shares={"a": Share(caps={"cpu": "2"})})
    assert list(settle(scheduler)) == ["a-0", "a-1"]
    assert scheduler.view.why_waiting("a-2").reason == "OverCap"
    assert "which is less than this asks for" in scheduler.view.why_waiting("huge").message
    assert explain(scheduler, pods[2]).facts == (
        "namespace a holds 25.0% of all cpu at weight 1: its weighted share is 25.0%",
        "namespace a uses 2 of its cap of 2 cpu",
    )
    scheduler.forget(pods[0])
    assert list(settle(scheduler)) == ["a-2"]


@pytest.mark.parametrize("caps", [{"gpu": "1"}, {"cpu": "-1"}, {"cpu": "lots"}])
def test_a_cap_that_could_not_be_meant_is_refused(caps):
    with pytest.raises(ValueError, match=r"no resource named|negative|quantity"):
        Share(caps=caps)


def test_the_next_in_the_queue_is_always_the_one_that_a_full_sort_gives():
    rng = random.Random(7)
    scheduler, alive = scheduler_with([node(cpu="6")], shares={"a": Share(weight=3)}), []
    shares, queue = scheduler._cluster.index(Shares), scheduler._backlog.queue

    def part(namespace):
        weight = 3 if namespace == "a" else 1
        return shares.part(shares.used.get(namespace, {}), {}, shares.capacity()) / weight

    def rank(unit):
        first = unit.pods[0]
        return -first.priority, part(first.namespace), unit.first_seen

    for step in range(1500):
        roll = rng.random()
        if roll < 0.3:
            fields = {"priority": rng.randrange(2), "preemptionPolicy": "Never"}
            metadata = {"namespace": rng.choice("abc")}
            alive.append(pod(f"p{step}", rng.choice("12"), metadata=metadata, **fields))
            scheduler.observe(alive[-1])
        elif roll < 0.55 and alive:
            scheduler.forget(alive.pop(rng.randrange(len(alive))))
        elif roll < 0.58:
            scheduler.observe(node(cpu=rng.choice("468")))
        else:
            scheduler.schedule_one()
        active = [unit for unit in queue if unit.equivalence_key not in queue.parked]
        assert queue.first() == min(active, key=rank, default=None)
