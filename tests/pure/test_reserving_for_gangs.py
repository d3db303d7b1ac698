"""Reservations beside topologies, later members, maintenance, guarantees and a restart."""

import json
import random

import pytest
from msgspec.structs import replace

from podyard.model.pod import Condition
from podyard.settings.shares import Share
from tests.builders import node
from tests.pure.test_backfill import NOW, at, task
from tests.pure.test_reservations import HOUR, estimates, lasting, played, start
from tests.pure.yard import member_of, scheduler_with
from tests.racks import RACK, asking, racks


def members(size, cpu, metadata, comes=0, limit=HOUR):
    return [task(f"g{n}", cpu, age=-comes, limit=limit, metadata=metadata) for n in range(size)]


def running(ends):
    return [task(f"on-{name}", on=name, limit=limit) for name, limit in ends.items()]


def stream(count, every, seconds, cpu="1", comes=1):
    return [lasting(f"s{n}", cpu, seconds, comes + n * every, limit=seconds) for n in range(count)]


def held(scheduler):
    return [(sorted(each.nodes), each.start - NOW) for each in scheduler.view.reservations]


# The three nodes that free first are in two racks, and the second rack empties first.
ENDS = {"a1-0": 100, "a1-1": 200, "a1-2": 900, "a2-0": 300, "a2-1": 400, "a2-2": 500}


def test_a_whole_rack_is_drained_for_a_gang_which_starts_when_it_was_told():
    gang = members(3, "1", asking("g", 3, RACK))
    timeline = played(*racks(a1=3, a2=3), *running(ENDS), *gang, *stream(20, 30, 700), until=99)
    assert held(timeline.scheduler)[0] == (["a2-0", "a2-1", "a2-2"], 500)
    assert estimates(timeline.scheduler)["g0"] == 500
    timeline.play()
    assert [start(timeline, name) for name in ("g0", "s0", "s1")] == [500, 100, 200]


@pytest.mark.parametrize(("required", "preferred"), [(RACK, None), (None, RACK), (None, None)])
def test_a_gang_starts_by_the_time_of_its_reservation(required, preferred):
    gang = members(3, "1", asking("g", 3, required, preferred))
    timeline = played(*racks(a1=3, a2=3), *running(ENDS), *gang, *stream(9, 30, 700), until=99)
    promised, told = held(timeline.scheduler)[0][1], estimates(timeline.scheduler)["g0"]
    timeline.play()
    assert start(timeline, "g0") == told <= promised


def test_a_rack_that_would_run_into_maintenance_is_not_the_one_drained():
    nodes = racks(a1=3, a2=3)
    nodes[4] = replace(nodes[4], maintenance=((NOW + HOUR, NOW + 2 * HOUR),))
    gang = members(3, "1", asking("g", 3, RACK))
    timeline = played(*nodes, *running(ENDS), *gang, *stream(20, 30, 850), until=99)
    assert held(timeline.scheduler)[0] == (["a1-0", "a1-1", "a1-2"], 900)
    timeline.play()
    assert [start(timeline, name) for name in ("g0", "s0")] == [900, 300]


def driver(executors, cpu):
    groups = [
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "1"}},
        {"name": "executor", "minMember": executors, "minResource": {"cpu": cpu}},
    ]
    annotations = {
        "yunikorn.apache.org/task-groups": json.dumps(groups),
        "yunikorn.apache.org/task-group-name": "driver",
    }
    metadata = {"labels": {"applicationId": "spark"}, "annotations": annotations}
    return task("driver", limit=HOUR, metadata=metadata)


def test_room_is_drained_for_the_members_that_a_driver_will_create():
    objects = *racks(a1=3, a2=3), *running(ENDS), driver(3, "1"), *stream(20, 30, 700)
    timeline = played(*objects, until=99)
    assert held(timeline.scheduler)[0] == (["a1-0", "a1-1", "a2-0", "a2-1"], 400)
    assert estimates(timeline.scheduler)["driver"] == 400
    timeline.play(NOW + 1000)
    assert start(timeline, "driver") == 400


def test_a_driver_whose_nodes_drain_is_not_passed_while_it_would_fit_alone():
    old = [task(f"old{n}", "2", on=name, limit=100 * n) for n, name in enumerate("abab", 1)]
    timeline = played(node("a"), node("b"), *old, driver(2, "3"), *stream(20, 30, 700), until=999)
    assert start(timeline, "driver") == 400


@pytest.mark.parametrize("namespace", ["default", "idle"])
def test_a_new_leader_drains_the_same_rack(namespace):
    busy = running({name: end for name, end in ENDS.items() if name != "a2-0"})
    gang = members(3, "1", asking("g", 3, RACK), comes=-100)
    late = task("late", limit=HOUR, age=10, metadata={"namespace": namespace})
    old = scheduler_with(racks(a1=3, a2=3), [*busy, *gang])
    at(old, 0)
    assert at(old, 1, late) == {}
    why = old.view.why_waiting("late")
    late = replace(late, scheduled=Condition("PodScheduled", "False", why.reason, why.message))
    new = scheduler_with(racks(a1=3, a2=3), [late, *busy, *gang])
    assert at(new, 2) == {}
    assert held(new) == held(old) == [(["a2-0", "a2-1", "a2-2"], 500)]
    for each in gang:
        new.forget(each)
    assert at(new, 3) == {"late": "a2-0"}


@pytest.mark.parametrize("stronger", [{"metadata": {"namespace": "rich"}}, {"priority": 5}])
def test_stronger_work_that_keeps_coming_does_not_starve_a_gang(stronger):
    """The stronger work would fit on one of the four nodes that the gang does not need."""
    rng, fields = random.Random(0), {"preemptionPolicy": "Never", **stronger}
    limits = [rng.randint(300, 900) for _ in range(130)]
    flood = [lasting(f"s{n}", "1", each, 10 * n - 320, limit=each) for n, each in enumerate(limits)]
    flood = [replace(each, created=max(each.created, NOW)) for each in flood]
    strong = [task(f"r{n}", age=-100 * n, limit=390, **fields) for n in range(40)]
    gang = members(4, "4", member_of("g", 4), comes=5)
    shares = {"rich": Share(guarantee={"cpu": "4"})}
    timeline = played(*map(node, "abcdefgh"), *flood, *strong, *gang, shares=shares)
    assert start(timeline, "g0") <= 2000
    assert all(start(timeline, f"r{n}") <= 100 * n + 600 for n in range(40))
