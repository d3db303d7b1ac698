"""Several reservations at once, pods with no limit, and start times that count the whole line."""

import random

import pytest
from msgspec.structs import replace

from podyard.model.job import Job
from podyard.scheduler.values.steps import to_the_end
from podyard.settings.schema import Settings
from podyard.settings.shares import BackfillSettings, Headroom, Share
from podyard.simulator.timeline import RUNS_FOR, Timeline
from tests.builders import node
from tests.pure.asking import explain
from tests.pure.test_backfill import NOW, at, big, busy, gang, reservation, task
from tests.pure.yard import member_of, scheduler_with

HOUR = 3600


def lasting(name, cpu, seconds, comes=0, **fields):
    """Return a pod that runs for so long, though it need not say so."""
    metadata = {"annotations": {RUNS_FOR: f"{seconds}s"}}
    return task(name, cpu, age=-comes, metadata=metadata, **fields)


def played(*objects, until=float("inf"), **settings):
    timeline = Timeline(Settings(**settings), objects, NOW, {}, {})
    timeline.play(NOW + until)
    return timeline


def start(timeline, name):
    return timeline.runs[name].started - NOW


def with_window(name, begins, ends):
    return replace(node(name), maintenance=((NOW + begins, NOW + ends),))


def estimates(scheduler):
    to_the_end(scheduler.view.update_forecast())
    return {uid: at - NOW for uid, at in scheduler.view.forecast.starts.items()}


@pytest.mark.parametrize("limit", [None, HOUR])
def test_a_driver_in_the_way_gets_its_executors(limit):
    scheduler = busy(task("driver", on="a", limit=limit), big())
    assert reservation(scheduler)
    owned = {"ownerReferences": [{"kind": "Pod", "name": "driver", "uid": "driver"}]}
    pods = task("stranger", "2"), task("executor", "2", metadata=owned)
    assert at(scheduler, 1, *pods) == {"executor": "a"}


def test_only_what_the_holder_needs_is_kept():
    pods = task("old", "15", on="a", limit=600), task("big", "20", age=100)
    scheduler = scheduler_with([node("a", "30")], pods)
    at(scheduler, 0)
    assert at(scheduler, 1, task("first", "6"), task("second", "6")) == {"first": "a"}


@pytest.mark.parametrize("priority", [0, 5])
def test_a_queue_in_one_pool_costs_another_nothing(priority):
    x, y = ({"nodeSelector": {"pool": name}} for name in "xy")
    rivals = [task(f"x{n}", "4", age=500, limit=9, priority=priority, **x) for n in range(20)]
    stream = [lasting(f"s{n}", "2", 100, 50 * n, limit=100, **y) for n in range(40)]
    nodes = [node(name, labels={"pool": name}) for name in "xy"]
    long = task("long", "2", on="x", limit=10 * HOUR, priority=9)
    timeline = played(*nodes, long, *rivals, *stream, lasting("big", "4", 10, 55, **y))
    assert start(timeline, "big") <= 200


def test_later_work_delays_neither_of_two_reservations():
    running = [task(n, "2", on=n, limit=limit) for n, limit in (("a", 100), ("b", 200))]
    holders = [task(name, "4", age=100, limit=HOUR) for name in ("first", "second")]
    scheduler = busy(*running, *holders, nodes="ab", backfill=BackfillSettings(depth=2))
    assert at(scheduler, 0, task("long", limit=201), task("brief", limit=200)) == {"brief": "b"}


@pytest.mark.parametrize(
    ("nodes", "depth", "count"), [("a", None, 1), ("a", 3, 3), ("ab", None, 2), ("abcdef", None, 4)]
)
def test_unless_a_depth_is_set_reservations_lie_side_by_side(nodes, depth, count):
    running = [task(name, "2", on=name, limit=100) for name in nodes]
    line = [task(f"p{n}", "4", age=100, limit=HOUR) for n in range(6)]
    scheduler = busy(*running, *line, nodes=nodes, backfill=BackfillSettings(depth=depth))
    assert len(scheduler.view.reservations) == count


@pytest.mark.parametrize(("older_limit", "first"), [(800, "brief"), (801, "older")])
def test_brief_work_passes_older_work_unless_that_would_miss_the_gap(older_limit, first):
    running = task("long", "2", on="a", limit=1000), task("ending", "2", on="a", limit=100)
    line = task("older", "2", age=90, limit=older_limit), task("brief", "2", age=80, limit=100)
    timeline = played(node("a"), *running, task("big", "4", age=100, limit=HOUR), *line)
    assert (start(timeline, first), start(timeline, "big")) == (100, 1000)


@pytest.mark.parametrize("runs_for", [60, 900])
def test_behind_a_notebook_the_pool_stays_busy(runs_for):
    nodes, notebook = [node(name) for name in "abcd"], task("notebook", "100m", on="a")
    rng = random.Random(runs_for)
    tasks = [
        lasting(f"t{n}", "3", rng.randint(runs_for // 2, runs_for), n * runs_for // 6)
        for n in range(200)
    ]

    def use(max_share):
        settings = {"backfill": BackfillSettings(max_share=max_share), "until": 30 * runs_for}
        timeline = played(*nodes, notebook, *gang(4, "4"), *tasks, **settings)
        return timeline.use(NOW, NOW + 30 * runs_for)["default"]["cpu"]

    assert use(1) >= 0.8 * use(0)


@pytest.mark.parametrize("runs_for", [60, HOUR, 10 * HOUR])
def test_a_big_job_starts_behind_a_stream_with_no_limits(runs_for):
    stream = [lasting(f"t{n}", "1", runs_for, n * runs_for // 4) for n in range(60)]
    timeline = played(node("a"), *stream, lasting("big", "4", 10, runs_for))
    assert start(timeline, "big") <= 7 * runs_for


def test_what_prevents_a_reservation_is_named():
    scheduler = busy(task("notebook", on="a", age=HOUR), waiting := big())
    why = "it waits for pods that have no time limit and may never end, such as default/notebook"
    assert f"it has no reservation: {why}" in explain(scheduler, waiting).facts
    assert scheduler.view.blocked_reservations() == {"big": why}
    assert scheduler.view.why_in_brief(waiting)[1].endswith("no end known for default/notebook")


def test_a_job_behind_its_own_pods_is_told_so():
    owned = {"ownerReferences": [{"kind": "Job", "name": "j", "uid": "j", "controller": True}]}
    waiting = task("second", "4", age=100, metadata=owned)
    scheduler = busy(task("first", on="a", limit=HOUR, metadata=owned), waiting)
    assert scheduler.view.why_in_brief(waiting)[1] == "reserved; behind its own pods"
    assert "a is reserved for it, behind its own pods" in explain(scheduler, waiting).facts


@pytest.mark.parametrize(("cpu", "is_named"), [("4", True), ("5", False)])
def test_a_reservation_is_named_only_to_work_that_its_nodes_could_suit(cpu, is_named):
    running = task("old", on="a", limit=600), task("long", "8", on="b", limit=HOUR)
    scheduler = scheduler_with([node("a"), node("b", "8")], [*running, big()])
    at(scheduler, 0, late := task("late", cpu))
    assert any("a is reserved" in fact for fact in explain(scheduler, late).facts) == is_named


@pytest.mark.parametrize("seed", range(4))
def test_no_reserved_start_slips_as_plans_are_remade(seed):
    rng, pods = random.Random(seed), []
    for job in range(12):
        size, cpu = rng.choice([(4, "4"), (2, "4"), (2, "2"), (1, "1"), (1, "4")])
        metadata = member_of(f"g{job}", size, rng.choice(["rack", None])) if size > 1 else {}
        fields = {"limit": rng.randint(100, 900), "age": 100 - job, "metadata": metadata}
        pods += [task(f"p{job}-{member}", cpu, **fields) for member in range(size)]
    nodes = [node(f"n{number}", labels={"rack": str(number // 4)}) for number in range(8)]
    timeline, promised = played(*nodes, *pods, until=0), []
    while timeline.scheduler.view.pending:
        promised += timeline.scheduler.view.reservations
        timeline.play(min(each.start for each in timeline.scheduler.view.reservations))
    assert promised
    assert all(timeline.runs[uid].started <= each.start for each in promised for uid in each.pods)


def test_a_reservation_begins_after_a_window_that_its_holder_would_run_into():
    pods = task("old", on="a", limit=600), task("big", "4", age=100, limit=HOUR)
    scheduler = scheduler_with([with_window("a", HOUR, 2 * HOUR)], pods)
    at(scheduler, 0)
    assert reservation(scheduler) == ("a", 2 * HOUR)
    assert estimates(scheduler) == {"big": 2 * HOUR}


def test_a_big_job_starts_beside_the_headroom():
    stream = [lasting(f"t{n}", "1", 600, 100 * n, limit=600) for n in range(60)]
    headroom = (Headroom({"cpu": "2"}, 1000),)
    pods = *stream, lasting("big", "4", 10, 650, limit=10)
    assert start(played(node("a"), node("b"), *pods, headroom=headroom), "big") <= 1400


def test_a_held_pod_gives_up_its_reservation():
    scheduler = busy(task("old", on="a", limit=600), big(), task("late"))
    held = task("big", "4", age=100, metadata={"annotations": {"podyard/hold": "x"}})
    assert at(scheduler, 1, held) == {"late": "a"}


@pytest.mark.parametrize("cause", ["reservation", "window"])
def test_a_pod_let_in_on_its_jobs_deadline_gets_one_that_cannot_be_raised(cause):
    if cause == "window":
        scheduler = scheduler_with([with_window("a", 600, HOUR)])
    else:
        scheduler = busy(task("old", on="a", limit=600), big())
    owned = {"ownerReferences": [{"kind": "Job", "name": "j", "uid": "j", "controller": True}]}
    at(scheduler, 0, Job("j", "default", "j", 1, 100, NOW), task("late", metadata=owned))
    assert scheduler.view.allocations["late"].deadline.seconds == 600


def test_a_start_that_reaches_a_cap_changes_why_the_rest_wait():
    shares = {"default": Share(caps={"cpu": "6"})}
    scheduler = busy(task("old", "2", on="a"), waiting := task("big", "4"), shares=shares)
    assert scheduler.view.why_waiting(waiting.uid).reason == "Unschedulable"
    assert at(scheduler, 1, task("small")) == {"small": "a"}
    assert scheduler.view.why_waiting(waiting.uid).reason == "OverCap"


def test_five_in_line_for_one_slot_start_an_hour_apart():
    line = [task(f"p{n}", "4", limit=HOUR) for n in range(5)]
    scheduler = busy(task("old", "4", on="a", limit=HOUR), *line)
    assert estimates(scheduler) == {f"p{n}": (n + 1) * HOUR for n in range(5)}


def test_an_estimate_knows_when_borrowed_room_can_be_reclaimed():
    owner = task("owner", "4", metadata={"namespace": "rich"})
    shares = {"rich": Share(guarantee={"cpu": "4"})}
    scheduler = busy(task("borrower", "4", on="a", age=60), owner, shares=shares)
    assert estimates(scheduler) == {"owner": 540}


@pytest.mark.parametrize("seed", range(12))
def test_estimates_are_exact_when_all_run_to_their_limits(seed):
    rng, pods = random.Random(seed), []
    for number in range(20):
        size, cpu = rng.choice([1, 1, 1, 2]), str(rng.randint(1, 4))
        metadata = member_of(f"g{number}", size) if size > 1 else {}
        metadata["namespace"] = rng.choice(["capped", "heavy", "plain"])
        fields = {"limit": rng.randint(100, HOUR), "age": -number, "metadata": metadata}
        pods += [task(f"p{number}-{n}", cpu, **fields) for n in range(size)]
    shares = {"capped": Share(caps={"cpu": "8"}), "heavy": Share(weight=3)}
    objects = node("a"), node("b"), with_window("c", HOUR, 2 * HOUR), *pods
    # The second moment is before anything has waited long enough for a reservation.
    asked = played(*objects, until=(99, 20)[seed % 2], shares=shares).scheduler
    told, unasked = estimates(asked), played(*objects, shares=shares)
    assert told == {uid: start(unasked, uid) for uid in asked.view.pending}
    assert told
