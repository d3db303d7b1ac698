"""The scheduling cycle: take the next unit, try the actions on it, and commit or park it."""

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.actions import allocate, recovery, resume
from podyard.scheduler.actions.backfill import Backfill
from podyard.scheduler.actions.devices import DeviceSearch
from podyard.scheduler.actions.long_turn import LongTurn, is_large
from podyard.scheduler.actions.preempt import Preempt
from podyard.scheduler.actions.runs import Runs
from podyard.scheduler.filters import spread
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.offers import freed_nodes
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.demand import lacks_nodes
from podyard.scheduler.search.gangs.first_fit import OUTDATED
from podyard.scheduler.search.partial_plan import Places
from podyard.scheduler.search.progress import Progress
from podyard.scheduler.values.allocation import AllocationKind, Decision
from podyard.scheduler.values.events import GangTurnDue
from podyard.scheduler.values.steps import to_the_end
from podyard.scheduler.values.unschedulable import Unschedulable


class SchedulingCycle:
    """Tries one unit at a time, be it a lone pod or a gang."""

    def __init__(self, backlog: Backlog, backfill: Backfill) -> None:
        self._backlog, self._backfill = backlog, backfill
        self._progress = Progress(backlog.pending)
        self._long_turn: LongTurn | None = None
        self._devices = DeviceSearch(backlog)
        self._runs = Runs(backlog)
        self.preempt = Preempt(backlog)

    def schedule_one(self, most: int = 1) -> Decision | None:
        """Try the next unit and return its allocations, or None if there is nothing to try.

        An action returns allocations, or why the unit has to wait, or None if its search is long
        and goes on at the next call. A run may place up to `most` lone pods at once.
        """
        backlog, progress = self._backlog, self._progress
        turn = self._long_turn
        if turn and not turn.gives_way_to(backlog.next_unit()):
            return self._go_on(turn)
        if turn:
            turn.is_overtaken = True
        self._take_in_events()
        if not self._backfill.catch_up():
            return []
        unit = self._take_next_unit()
        if turn and not turn.gives_way_to(unit):
            return self._go_on(turn)
        if unit is None:
            return None
        if is_large(unit):
            return self._begin_long_turn(unit)
        if unit.gang:
            to_the_end(recovery.lift_placeholders(backlog, unit))
        if most > 1 and (run := self._runs.attempt(unit, most)):
            return run

        outcome: Decision | Unschedulable | None
        if nominated := resume.nominated_pods(backlog, unit):
            outcome = resume.attempt(backlog, unit, nominated)
        elif unit.gang and (outcome := progress.why_resting(unit, backlog.cluster.now)):
            backlog.deferred.add(unit.equivalence_key)
        elif backlog.devices.active and not self._devices.is_done(unit):
            outcome = self._devices.pause(unit)
        else:
            outcome = allocate.attempt(backlog, unit, progress)
            if isinstance(outcome, Unschedulable):
                outcome = self.preempt.attempt(unit, outcome, progress)

        if isinstance(outcome, list):
            self._commit(unit, outcome)
            return outcome
        if outcome is None:
            recovery.restore_placeholders(backlog, unit)
            return []
        if unit.gang:
            if progress.end_turn(unit, backlog.cluster.now, outcome):
                backlog.deferred.add(unit.equivalence_key)  # its search may have missed a change
            to_the_end(recovery.keep_placeholders(backlog, unit, backlog.gangs.of(unit)))
        self._park(unit, outcome)
        return []

    def nominate(self, unit: Unit, places: Places, victims: list[Pod]) -> Decision:
        """Nominate a parked unit, whose victims have been chosen outside its turn."""
        allocations = self.preempt.carry_out(unit, places, victims)
        self._commit(unit, allocations)
        return allocations

    def interrupt(self) -> None:
        """End a large gang's turn, if one is under way, since nothing can be bound for now."""
        turn, self._long_turn = self._long_turn, None
        if turn and not turn.error:
            turn.abandon()

    def _begin_long_turn(self, unit: Unit) -> Decision:
        backlog = self._backlog
        if why := self._progress.why_resting(unit, backlog.cluster.now):
            backlog.deferred.add(unit.equivalence_key)
        elif backlog.devices.active and not self._devices.is_done(unit):
            why = self._devices.pause(unit)
        else:
            self._long_turn = LongTurn(backlog, self.preempt, unit)
            return self._go_on(self._long_turn)
        if why:
            self._park(unit, why)
        return []

    def _go_on(self, turn: LongTurn) -> Decision:
        backlog, unit = self._backlog, turn.unit
        if turn.error:  # raised a second time, it is put down to the gang
            self._long_turn = None
            raise turn.error
        if (outcome := turn.step()) is None:
            return []
        self._long_turn = None
        if isinstance(outcome, list):
            self._commit(unit, outcome)
            return outcome
        self._progress.rest(unit, turn.began, backlog.cluster.now, outcome)
        latest = backlog.queue.get(unit.key)
        if latest and latest.equivalence_key == unit.equivalence_key:
            self._park(latest, outcome)
        if turn.is_overtaken or outcome is OUTDATED:  # others may fit in what it has given back
            backlog.requeue_all()
        return []

    def _take_in_events(self) -> None:
        if events := self._backlog.requeue():
            self._progress.look_again_at(freed_nodes(events))

    def _take_next_unit(self) -> Unit | None:
        backlog = self._backlog
        if backlog.cluster.events:  # from a new plan
            self._take_in_events()
        if backlog.offers.nodes:
            backlog.offers.requeue_next()
        unit = backlog.next_unit()
        if unit is None:
            self.preempt.forget_attempts()
            self._progress.clear()
        return unit

    def _commit(self, unit: Unit, allocations: Decision) -> None:
        """Take what was placed out of the queue. A unit that gains or loses nominations stays."""
        backlog = self._backlog
        if unit.gang:
            self._progress.end_turn(unit, backlog.cluster.now, None)
            backlog.queue.remove(unit.key)
            backlog.gangs.stale[unit.key] = backlog.gangs.of(unit)
            backlog.gangs.set_placeholders(unit.key, [])
        elif allocations and allocations[0].kind is not AllocationKind.NOMINATION:
            backlog.queue.remove(unit.key)
        else:
            backlog.enqueue(unit.key)
        if backlog.cluster.nominees.pods:
            for allocation in allocations:
                backlog.drop_nominee(allocation.pod.uid)

    def _park(self, unit: Unit, why: Unschedulable) -> None:
        """Park the unit's class until an event that could help it."""
        backlog, cluster = self._backlog, self._backlog.cluster
        barrier = None
        if unit.gang:
            why = replace(why, requeue_on=(*why.requeue_on, GangTurnDue(unit.key)))
        elif not cluster.nomination(unit.key):
            barrier = spread.barrier(cluster, unit.pods[0], why)
        backlog.queue.park(unit, why, barrier)
        backlog.node_changes.note(backlog.parked.add(unit, lacks_nodes(cluster, unit)))
