"""When to make a forecast of start times, and how much of the CPU it may take."""

from collections.abc import Callable

from podyard.scheduler.actions.backfill import Backfill
from podyard.scheduler.actions.playback import Copy as Copy
from podyard.scheduler.actions.playback import Playback
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.timers import NEVER
from podyard.scheduler.state.profile import AvailabilityProfile
from podyard.scheduler.values.reservation import Forecast
from podyard.scheduler.values.steps import Steps, to_the_end

# In real time a forecast takes a quarter of the CPU while it runs, and a twentieth in all.
_STEP_SECONDS, _REST_PER_STEP, _REST_PER_FORECAST = 0.005, 3, 16
_MOST_IN_A_STEP = 200  # a count too, as a virtual stopwatch stands still
_LONGEST_PLAY, _FIRST_NEWS = 2.0, 0.25  # CPU seconds, once the copy is filled
_MOST_STRETCH = 5  # how much longer than its CPU time a step is believed to have taken
_LEAST_REST, _OLDEST = 2.0, 60.0
_STEPS_FOR_AN_ANSWER = 60
_MOST_UNTRIED, _LONGEST_DELAY = 100, 10.0  # the copy would spend its time trying those classes


class Forecaster:
    """Keeps `cluster.forecast` up to date: in the background in real time, or else on demand."""

    def __init__(
        self,
        backlog: Backlog,
        backfill: Backfill,
        new_copy: Callable[[], Copy],
        stopwatch: Callable[[], float] | None,
    ) -> None:
        self._backlog, self._cluster, self._backfill = backlog, backlog.cluster, backfill
        self._new_copy, self._stopwatch = new_copy, stopwatch
        self._steps: Steps[Forecast] | None = None
        self._inputs: tuple[object, ...] = ()  # of the latest forecast, like the next two
        self._began, self._took = -NEVER, 0.0
        self._due, self._delayed_since = -NEVER, NEVER
        self._last_step: tuple[float, float] | None = None  # when it began, and its CPU seconds
        self._play: Playback | None = None
        self._is_first, self._played = True, 0.0  # of the forecast that is under way

    def tick(self, now: float) -> float:
        """Take a step if one is due, and return when the next is."""
        if not (self._steps or self._backlog.queue.parked):
            return NEVER
        if self._last_step:  # a process that is short of CPU rests by the time that has passed
            (began, took), self._last_step = self._last_step, None
            passed = min(max(now - began, took), _MOST_STRETCH * took)
            self._due = began + (1 + _REST_PER_STEP) * passed
        if now >= self._due and (self._steps or self._is_outdated()):
            if not self._steps and self._waits_for_queue(now):
                return now + _LEAST_REST / 10
            took = self._step()
            if self._steps:
                self._last_step = now, took
                return now
            self._due = now + max(_LEAST_REST, _REST_PER_FORECAST * self._took)
        return self._due if self._due > now or self._steps else NEVER

    def update(self) -> Steps[None]:
        """Bring the forecast up to date, unless that takes long in real time."""
        if self._stopwatch is None:
            if self._is_outdated():
                self._publish(to_the_end(self._begin()))
                self._play = None
            return
        is_quick = self._took < _STEP_SECONDS * _STEPS_FOR_AN_ANSWER
        for _ in range(_STEPS_FOR_AN_ANSWER if is_quick else 0):
            if not (self._steps or self._is_outdated()):
                return
            is_new = self._steps is None
            self._step()
            if is_new and not self._steps:
                return
            yield

    def _waits_for_queue(self, now: float) -> bool:
        """Return whether to put a forecast off, since much of the queue has yet to be tried."""
        self._delayed_since = min(self._delayed_since, now)
        is_untried = self._backlog.queue.active_classes > _MOST_UNTRIED
        if is_untried and now < self._delayed_since + _LONGEST_DELAY:
            return True
        self._delayed_since = NEVER
        return False

    def _publish(self, forecast: Forecast) -> None:
        if forecast != self._cluster.forecast:  # or the journal would send it again
            self._cluster.forecast = forecast

    def _is_outdated(self) -> bool:
        oldest = _OLDEST if self._stopwatch else 0
        is_old = abs(self._cluster.now - self._began) > oldest
        return is_old or self._inputs != self._present_inputs()

    def _present_inputs(self) -> tuple[object, ...]:
        cluster = self._cluster
        objects = (
            cluster.table,
            cluster.store.changes,
            cluster.share_tree,
            cluster.index(AvailabilityProfile).revision,
        )
        return self._backlog.pod_changes, len(cluster.allocations), *objects

    def _begin(self) -> Steps[Forecast]:
        self._inputs, self._began, self._took = self._present_inputs(), self._cluster.now, 0.0
        self._play = Playback(self._backlog, self._backfill, self._new_copy())
        self._is_first, self._played = not self._cluster.forecast.starts, 0.0
        return self._play.run()

    def _step(self) -> float:
        assert self._stopwatch is not None
        began = self._stopwatch()
        steps, self._steps = self._steps or self._begin(), None  # one that raises is not resumed
        try:
            for _ in range(_MOST_IN_A_STEP):
                next(steps)
                if self._stopwatch() - began >= _STEP_SECONDS:
                    break
            self._steps = steps
        except StopIteration as end:
            self._publish(end.value)
        took = self._stopwatch() - began
        self._took += took
        if not self._steps:
            self._play = None
        elif self._play and self._play.is_under_way:
            before, self._played = self._played, self._played + took
            self._play.is_cut_short = self._played > _LONGEST_PLAY
            if self._is_first and self._played // _FIRST_NEWS > before // _FIRST_NEWS:
                self._publish(self._play.so_far())
        return took
