"""The action that moves running pods, so that a unit which has waited fits.

It runs only when there is nothing else to try, so the new places are of no use to any waiting pod.
The unit is nominated as after a preemption, with the moved pods as its victims.
"""

from collections.abc import Callable, Sequence
from itertools import islice

from podyard.model.pod import Pod
from podyard.scheduler.actions.kept_places import KeptPlaces
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.parked import waits_since
from podyard.scheduler.queue.timers import NEVER
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.demand import lacks_nodes
from podyard.scheduler.search.moves.plan import is_enough_free, plan, why_barred
from podyard.scheduler.search.moves.trial import Rearrangement, try_without
from podyard.scheduler.search.partial_plan import Places
from podyard.scheduler.state.moves import Moves
from podyard.scheduler.values.allocation import Decision
from podyard.scheduler.values.move import Move
from podyard.scheduler.values.steps import Steps, to_the_end

Nominate = Callable[[Unit, Places, list[Pod]], Decision]

_MOST_UNITS = 32  # that one round searches for
_UNITS_IN_A_STEP = 50
# In real time: the rest between two rounds, which also lets the budgets' status catch up.
_LEAST_REST, _REST_PER_SECOND_OF_WORK, _LONGEST_REST = 2.0, 20, 60.0


class Defragment:
    """Goes through the parked units in their order, and makes the moves for one in each round."""

    def __init__(
        self, backlog: Backlog, nominate: Nominate, stopwatch: Callable[[], float] | None
    ) -> None:
        self.places = KeptPlaces(backlog)
        self._backlog, self._cluster = backlog, backlog.cluster
        self._moves = backlog.cluster.index(Moves)
        self._nominate, self._stopwatch = nominate, stopwatch
        self._round: Steps[Decision] | None = None
        self._state: tuple[object, ...] = ()  # as the last round began
        self._look_at = NEVER  # when another is due though nothing changes
        self._took = self._ended = 0.0
        self._to_resume: list[str] = []  # the keys of units

    def tick(self, now: float) -> float:
        """Return when the next round is due, though nothing changes. `step` makes it."""
        if not self._is_in_use() or self._look_at <= self._cluster.now:
            return NEVER
        return now + (self._look_at - self._cluster.now)

    def restore(self, moves: Sequence[Move]) -> None:
        """Go on with an earlier leader's moves."""
        self.places.restore(moves)
        self._to_resume = list(dict.fromkeys(move.made_for for move in moves))

    @property
    def has_promises(self) -> bool:
        """Return whether any pod has been promised room, and must go before the queue."""
        return bool(self._to_resume or self.places.open)

    def keep_promises(self) -> Decision:
        """Give replacements their places, and units the room that an earlier leader made."""
        decision = self.places.hand_over()
        while self._to_resume and not decision:
            decision = self._resume(self._to_resume.pop())
        return decision

    def step(self) -> Decision | None:
        """Take a step, and return the nominations, if it makes any. None means that none is due."""
        if not self._is_in_use():
            self._round = None
            return None
        if not (self._round or self._is_due()):
            return None
        steps, self._round = self._round or self._begin(), None  # one that raises is not resumed
        began = self._stopwatch() if self._stopwatch else 0.0
        try:
            next(steps)
        except StopIteration as end:
            decision: Decision = end.value
            return decision
        finally:
            self._took += self._stopwatch() - began if self._stopwatch else 0.0
            self._ended = self._cluster.now
        self._round = steps
        return []

    def stop(self) -> None:
        """Forget the search and the kept places, as a leader does when its term ends."""
        self._round, self._state, self._to_resume = None, (), []
        self.places.forget()

    def _resume(self, key: str) -> Decision:
        backlog, cluster = self._backlog, self._cluster
        if backlog.gangs.stale:
            backlog.gangs.update()
        if not ((unit := backlog.queue.get(key)) and lacks_nodes(cluster, unit)):
            return []
        moved = (cluster.bound.get(m.pod) for m in self._moves.recent.values() if m.made_for == key)
        leaving = [pod for pod in moved if pod and pod.terminating]
        found = to_the_end(try_without(cluster, unit, leaving, unmarked_too=False))
        return self._carry_out(unit, found) if isinstance(found, Rearrangement) else []

    def _is_in_use(self) -> bool:
        cluster = self._cluster
        is_allowed = cluster.settings.defragmentation.most_at_once and not cluster.no_preemption
        return bool(self._moves.marked_on and self._backlog.queue.parked and is_allowed)

    def _is_due(self) -> bool:
        now, rest = self._cluster.now, max(_LEAST_REST, _REST_PER_SECOND_OF_WORK * self._took)
        if self._stopwatch and 0 <= now - self._ended < rest:
            return False
        return now >= self._look_at or self._state != self._present_state()

    def _present_state(self) -> tuple[object, ...]:
        backlog, cluster = self._backlog, self._cluster
        changes = backlog.pod_changes, backlog.upheavals, cluster.store.changes
        return *changes, cluster.reservations, len(cluster.allocations)

    def _begin(self) -> Steps[Decision]:
        self._state, self._took = self._present_state(), 0.0
        self._look_at = self._cluster.now + _LONGEST_REST if self._stopwatch else NEVER
        self._moves.forget_old()
        return self._run()

    def _run(self) -> Steps[Decision]:
        backlog, units = self._backlog, []
        backlog.parked.follow_queue()
        for number, known in enumerate(list(backlog.parked.by_key.values()), 1):
            if known.lacks_nodes and known.pool.nodes.any() and self._is_worth_a_look(known.first):
                units.append(known.first)
            if not number % _UNITS_IN_A_STEP:
                yield
        for unit in islice(backlog.queue.in_order(units), _MOST_UNITS):
            found = yield from plan(backlog, unit)
            latest = backlog.queue.get(unit.key)
            if not (found and found.moves and latest and latest.need == unit.need):
                continue
            if (at := self._moves.allowed_at(len(found.moves))) > self._cluster.now:
                self._look_at = min(self._look_at, at)
                break  # or later units that need fewer would always use up the limit
            if self._may_evict(latest):
                return self._carry_out(latest, found)
        return []

    def _is_worth_a_look(self, unit: Unit) -> bool:
        cluster, after = self._cluster, self._cluster.settings.defragmentation.after
        if not (self._backlog.queue.get(unit.key) and self._may_evict(unit)):
            return False
        if after and (of_age := waits_since(unit) + after) > cluster.now:
            self._look_at = min(self._look_at, of_age)
            return False
        return is_enough_free(cluster, unit)

    def _may_evict(self, unit: Unit) -> bool:
        return lacks_nodes(self._cluster, unit) and not why_barred(self._cluster, unit)

    def _carry_out(self, unit: Unit, found: Rearrangement) -> Decision:
        for pod, placeholder in found.moves:
            assert pod.controller
            owner, node, now = pod.controller.uid, placeholder.node, self._cluster.now
            move = Move(pod.uid, pod.namespace, pod.name, owner, node, unit.key, now)
            self.places.keep(move, placeholder)
        places = [(self._backlog.pending[pod.uid], node) for pod, node in found.places]
        return self._nominate(unit, places, [pod for pod, _ in found.moves] + found.leaving)
