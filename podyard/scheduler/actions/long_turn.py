"""The turn of a large gang, which takes many steps so that none of them is long.

It tries the same actions as any turn: each in batches, and if that fails, for the gang as a whole.
"""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from podyard.scheduler.actions import allocate, recovery, resume
from podyard.scheduler.actions.batches import Batches
from podyard.scheduler.actions.preempt import Preempt
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search import preemption
from podyard.scheduler.search.gangs.first_fit import OUTDATED
from podyard.scheduler.search.progress import Progress
from podyard.scheduler.search.work import BATCH
from podyard.scheduler.state.event_log import EventLog
from podyard.scheduler.values.allocation import Decision
from podyard.scheduler.values.steps import Steps, to_the_end
from podyard.scheduler.values.unschedulable import Unschedulable

Outcome = Decision | Unschedulable


def is_large(unit: Unit) -> bool:
    """Return whether the unit has too many members to be placed in one step."""
    return unit.need > 2 * BATCH


class LongTurn:
    """No other unit has a turn meanwhile, unless it outranks a gang that looks for victims."""

    def __init__(self, backlog: Backlog, preempt: Preempt, unit: Unit) -> None:
        self.unit, self.began = unit, backlog.cluster.now
        self.is_overtaken = False  # then it has missed the events that the other turns took in
        self.error: Exception | None = None  # that has ended it
        self._backlog, self._preempt = backlog, preempt
        self._batches, self._progress = Batches(backlog, unit), Progress(backlog.pending)
        self._gives_way = self._is_abandoned = False
        self._steps = self._run()

    def gives_way_to(self, other: Unit | None) -> bool:
        """Return whether the unit that is next in the queue may have its turn now."""
        if not (self._gives_way and other) or is_large(other):
            return False
        return other.pods[0].priority > self.unit.pods[0].priority

    def step(self) -> Outcome | None:
        """Take a step. Return the allocations, or why the gang waits, or None to go on."""
        try:
            return _next(self._steps)
        except Exception as error:
            self.error = error
            to_the_end(self._batches.withdraw())
            recovery.restore_placeholders(self._backlog, self.unit)
            raise

    def abandon(self) -> None:
        """End the turn at once, with nothing allocated."""
        self._is_abandoned = True
        to_the_end(self._steps)
        self._backlog.requeue_all()

    def _run(self) -> Steps[Outcome]:
        backlog, unit = self._backlog, self.unit
        gang = backlog.gangs.of(unit)
        yield from recovery.lift_placeholders(backlog, unit)
        outcome: Outcome | None = unit.impediment
        if outcome is None or resume.nominated_pods(backlog, unit):
            outcome = yield from self._while_current(self._decide())
        self._gives_way = False
        if isinstance(outcome, list):
            return outcome
        yield from self._batches.withdraw()
        yield from recovery.keep_placeholders(backlog, unit, gang)
        if backlog.queue.get(unit.key) is not unit:  # it was made again from provisional state
            backlog.gangs.stale[unit.key] = backlog.gangs.named(unit.key) or gang
        if backlog.gangs.stale:
            yield
            backlog.gangs.update()
        return outcome or OUTDATED

    def _while_current(self, steps: Steps[Outcome]) -> Steps[Outcome | None]:
        """Take the steps. Their events count only once they succeed, or they would requeue it."""
        events, held = self._backlog.cluster.events, EventLog()
        while not self._is_abandoned and self._batches.is_current():
            with events.muted(held):
                outcome = _next(steps)
            if isinstance(outcome, list):
                events.update(held)
            if outcome is not None:
                return outcome
            yield
        return None

    def _decide(self) -> Steps[Outcome]:
        backlog, unit, batches = self._backlog, self.unit, self._batches
        if nominated := resume.nominated_pods(backlog, unit):
            is_whole = len(nominated) >= unit.need and not unit.impediment
            if is_whole and (outcome := (yield from batches.resume(nominated))):
                return outcome
            yield from batches.withdraw()
            return resume.attempt(backlog, unit, resume.nominated_pods(backlog, unit))
        if decision := (yield from batches.allocate()):
            return decision
        yield from batches.withdraw()
        outcome = yield from _repeat(partial(allocate.attempt, backlog, unit, self._progress))
        return outcome if isinstance(outcome, list) else (yield from self._evict(outcome))

    def _evict(self, why: Unschedulable) -> Steps[Outcome]:
        backlog, unit = self._backlog, self.unit
        yield
        self._gives_way = unit.key not in backlog.gangs.recovering  # or its room would be lost
        minimum = replace(unit, pods=tuple(self._batches.members))
        if scope := preemption.scope_for_batches(backlog.cluster, minimum, why):
            if not self._preempt.may_nominate(unit):
                return why
            if decision := (yield from self._batches.nominate(scope)):
                return decision
            yield from self._batches.withdraw()
        return (yield from _repeat(partial(self._preempt.attempt, unit, why, self._progress)))


def _next(steps: Steps[Outcome]) -> Outcome | None:
    try:
        return next(steps)
    except StopIteration as end:
        outcome: Outcome = end.value
        return outcome


def _repeat(action: Callable[[], Outcome | None]) -> Steps[Outcome]:
    while (outcome := action()) is None:
        yield
    return outcome
