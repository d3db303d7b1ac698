"""What the scheduler does as time passes: backoff, gang expiry, reviews and fresh reasons."""

import pytest
from msgspec.structs import replace

from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.settings.schema import Settings
from tests.builders import node, pod
from tests.pure.yard import member_of, scheduler_with, settle

FAILURE = Failure(Unschedulable("SchedulerError", "refused"), longest=4)
COMPLETE_WITHIN = Settings().gang.complete_within


def fail(scheduler, now, failure=FAILURE):
    """Place the one pod and fail its bind. Return how long it backs off."""
    scheduler.tick(now)
    assert settle(scheduler) == {"pod": "node"}
    scheduler.release("pod", failure)
    return scheduler.tick(now) - now


def test_a_backoff_doubles_up_to_its_limit_and_is_never_shorter_than_was_asked():
    scheduler = scheduler_with([node()], [pod()])
    for attempt, seconds in enumerate([1, 2, 4, 4]):
        assert 0.8 * seconds <= fail(scheduler, 10 * attempt) <= seconds
        assert settle(scheduler) == {}
    assert fail(scheduler, 40, replace(FAILURE, at_least=9)) == 9


def test_a_backoff_counts_from_the_next_tick_and_on_the_monotonic_clock():
    scheduler = scheduler_with([node()], [pod()])
    settle(scheduler)
    scheduler.release("pod", replace(FAILURE, at_least=9))
    assert scheduler.tick(5000, monotonic=100) == 5009
    assert scheduler.tick(9000, monotonic=108) == 9001
    assert settle(scheduler) == {}
    assert scheduler.tick(20, monotonic=109) == 20, "the driver must not sleep now"
    assert settle(scheduler) == {"pod": "node"}


def test_a_backoff_lasts_while_the_namespace_is_throttled():
    scheduler = scheduler_with([node()], [pod()])
    fail(scheduler, 0)
    scheduler.throttle("default", True)
    scheduler.tick(100)
    assert "pod" in scheduler.view.backed_off
    scheduler.throttle("default", False)
    scheduler.tick(101)
    assert settle(scheduler) == {"pod": "node"}


def test_the_timer_of_an_earlier_backoff_does_not_end_a_later_one():
    scheduler = scheduler_with([node()], [pod()])
    fail(scheduler, 0)
    scheduler.step_down()
    fail(scheduler, 0, replace(FAILURE, at_least=9))
    assert scheduler.tick(8) == 9
    assert settle(scheduler) == {}


def degraded(started):
    """Return a scheduler in which one of a gang's two members runs, and the list of its reports."""
    first, second = (pod(name, "2", metadata=member_of("g", 2), nodeName="node") for name in "ab")
    scheduler, reports = scheduler_with([node()], [first, second] if started else [first]), []
    scheduler.forget(second)
    scheduler.on_gang_expired = reports.append
    return scheduler, reports


def test_a_gang_that_lost_a_member_expires_once_and_runs_on():
    scheduler, reports = degraded(started=True)
    scheduler.observe(pod("next", "2"))
    scheduler.tick(10)
    assert settle(scheduler) == {}
    scheduler.tick(10 + COMPLETE_WITHIN)
    assert settle(scheduler) == {"next": "node"}
    assert scheduler.tick(10 + 5 * COMPLETE_WITHIN) is None
    assert [(each.is_news, each.evict) for each in reports] == [(True, False)]


def test_a_partial_gang_is_reported_for_eviction_until_it_has_gone():
    scheduler, reports = degraded(started=False)
    for times in range(3):
        scheduler.tick(times * COMPLETE_WITHIN)
    assert [(each.is_news, each.evict) for each in reports] == [(True, True), (False, True)]
    scheduler.forget(*reports[0].members)
    assert scheduler.tick(3 * COMPLETE_WITHIN) is None


def test_a_gangs_time_runs_only_while_pods_may_be_bound():
    scheduler, reports = degraded(started=False)
    scheduler.tick(0)
    scheduler.tick(10)
    scheduler.allow_binding(False)
    scheduler.tick(5000)
    scheduler.allow_binding(True)
    scheduler.tick(9000)
    scheduler.tick(9000 + COMPLETE_WITHIN - 11)
    assert not reports
    scheduler.tick(9000 + COMPLETE_WITHIN - 10)
    assert reports


def test_a_simulation_is_called_back_when_a_drain_is_given_up_and_then_no_more():
    big = pod("big", "4")
    running = pod("old", "2", nodeName="node", restartPolicy="Never")
    scheduler = scheduler_with([node()], [replace(running, started=big.created), big])
    scheduler.tick(big.created + 60)
    settle(scheduler)
    assert [each.key for each in scheduler.view.reservations] == ["big"]
    due = scheduler.tick(big.created + 60)
    assert due == big.created + 300
    scheduler.tick(due)
    settle(scheduler)
    assert (scheduler.tick(due), scheduler.view.reservations) == (None, [])


@pytest.mark.parametrize("changed", [False, True])
def test_in_real_time_reasons_are_refreshed_only_after_a_pod_has_changed(changed):
    scheduler = Scheduler(Settings(), stopwatch=lambda: 0.0)
    for each in (node(), pod("vast", "9")):
        scheduler.observe(each)
    scheduler.tick(0)
    settle(scheduler)
    if changed:
        scheduler.observe(pod("other", nodeName="node"))
    assert scheduler.tick(2) <= 3
    assert scheduler.schedule_one() == ([] if changed else None)
