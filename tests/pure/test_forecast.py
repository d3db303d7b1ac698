"""Forecasts: which ends they count on, what their copy keeps, and the time that they take."""

import itertools

from msgspec.structs import replace

from podyard.scheduler.scheduler import Scheduler
from podyard.settings.schema import Settings
from tests.builders import node
from tests.pure.test_backfill import NOW, at, big, busy, reservation, task
from tests.pure.test_reservations import HOUR, estimates
from tests.pure.yard import settle


def test_no_node_is_reserved_behind_a_pod_that_is_stuck_terminating():
    stuck = replace(task("stuck", "4", on="a"), terminating=True, deletion_due=NOW - 100.0)
    scheduler = busy(stuck, task("timed", "4", on="b", limit=300), big(), nodes="ab")
    assert reservation(scheduler) == ("b", 300)


def test_a_pod_keeps_the_age_of_its_running_siblings():
    owner = {"kind": "Workflow", "name": "w", "uid": "w", "controller": True}
    fields = {"limit": HOUR, "metadata": {"ownerReferences": [owner]}}
    workflow = task("first", "4", on="a", age=50, **fields), task("next", "4", age=10, **fields)
    scheduler = busy(*workflow, task("other", "4", age=30, limit=HOUR))
    told = estimates(scheduler)
    assert told["other"] == told["next"] + HOUR


def test_a_forecast_counts_allocations_once_and_leaves_the_scheduler_as_it_was():
    scheduler = busy(task("old", "2", on="a", limit=HOUR))
    assert at(scheduler, 0, task("starting", "2", limit=100)) == {"starting": "a"}
    at(scheduler, 0, task("small", "2", limit=100), task("large", "4", limit=100))
    assert estimates(scheduler) == {"small": 100, "large": HOUR}
    assert at(scheduler, 1, task("tiny", "1m")) == {}


def test_in_real_time_a_long_forecast_is_cut_short_and_takes_a_small_part_of_the_time():
    readings = itertools.count()
    scheduler = Scheduler(Settings(), stopwatch=lambda: next(readings) / 100)
    scheduler.set_time(NOW)
    line = [task(f"p{number}", "4", limit=HOUR) for number in range(300)]
    for item in node("a"), task("old", "4", on="a", limit=HOUR), *line:
        scheduler.observe(item)
    settle(scheduler)
    forecaster, now, reached = scheduler._forecaster, NOW, []
    began = next(readings)
    while now < NOW + 600:
        scheduler.set_time(now)
        now = min(max(forecaster.tick(now), now + 0.01), now + 1)
        reached.append((len(scheduler.view.forecast.starts), now - NOW))
    counts = sorted({count for count, _ in reached})
    assert 0 < counts[1] < counts[-1] < len(line), "the first are given before the rest are known"
    assert scheduler.view.forecast.reach is not None
    assert (next(readings) - began) / 100 < 0.1 * 600
