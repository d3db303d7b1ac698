"""Choosing the unit that holds the reservation, and its nodes.

There is one reservation at a time. Its holder keeps it until it is placed, could no longer fit, or
is passed by a higher priority: shares move with every pod, and a reservation that moved with them
would never come good. Its nodes change only for others that are free sooner.
"""

from collections.abc import Callable, Hashable

import numpy as np

from podyard.scheduler.filters import pool
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.timers import NEVER
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.estimates import demand_of
from podyard.scheduler.search.forecast import Slot, soonest
from podyard.scheduler.search.work import WorkBudget
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.time_limits import UNKNOWN, stated_end
from podyard.scheduler.values.events import ReservationChanged
from podyard.scheduler.values.reservation import Reservation

_POOL = FilterChain(pool.FILTER)
_LONGEST_MEMORY = 30.0  # seconds for which a class that could never fit is not looked at again
_WORK_PER_REVIEW = 2000  # about 20 ms
_WORK_PER_UNIT = 10  # for a look at it, however soon it is ruled out
# The reservation is reviewed this often, or less if that would take over a twentieth of the time.
_REVIEW_SECONDS, _REST_PER_REVIEW = 0.9, 20
_REST_PER_IDLE_REVIEW = 500  # while no pod has changed
_REST_PER_UNFINISHED_REVIEW = 4


class Backfill:
    """Reserves nodes for the first unit that has waited for `backfill.reserveAfter`."""

    def __init__(self, backlog: Backlog, stopwatch: Callable[[], float] | None) -> None:
        self._backlog, self._cluster, self._queue = backlog, backlog.cluster, backlog.queue
        self._settings, self._stopwatch = backlog.cluster.settings.backfill, stopwatch
        self._hopeless: dict[Hashable, float] = {}  # by equivalence key: since when, oldest first
        self._fitting: Hashable = None  # the class at which the last review stopped, since it fit
        self._reviewed_at, self._review_took = -NEVER, 0.0
        self._pod_changes = 0  # as they stood at the last review
        self._unfinished = False

    def tick(self, now: float) -> float:
        """Review the reservation if that is due, and return when the next review is."""
        if not self._settings.max_share:
            return NEVER
        if self._stopwatch is None:
            return self._tick_in_simulation(now)
        if now >= self._next_review():
            self._reviewed_at, self._pod_changes = now, self._backlog.pod_changes
            self._unfinished, began = False, self._stopwatch()
            self._unfinished = self.review()
            self._review_took = self._stopwatch() - began
        return self._next_review()

    def _next_review(self) -> float:
        if self._unfinished:
            return self._reviewed_at + _REST_PER_UNFINISHED_REVIEW * self._review_took
        idle = self._pod_changes == self._backlog.pod_changes
        rest = _REST_PER_IDLE_REVIEW if idle else _REST_PER_REVIEW
        return self._reviewed_at + max(_REVIEW_SECONDS, rest * self._review_took)

    def _tick_in_simulation(self, now: float) -> float:
        """Review once at each moment, and return when the next unit will have waited enough."""
        if now > self._reviewed_at:
            self._reviewed_at = now
            self.review()
        times = map(self._may_reserve_at, self._queue.heads())
        return min((time for time in times if time > now), default=NEVER)

    def catch_up(self) -> bool:
        """Pass the reservation on if its holder has gone, before more capacity is given out.

        Return whether the scheduling queue may have changed.
        """
        reservation, queue = self._cluster.reservation, self._queue
        stale = (reservation is not None and not queue.get(reservation.key)) or (
            self._fitting is not None and not queue.is_active(self._fitting)
        )
        if stale:
            self.review()
        return stale

    def review(self) -> bool:
        """Make the reservation or bring it up to date, with a bounded amount of work.

        Return whether units are left that no review has looked at, so the next should come soon.
        """
        if not self._settings.max_share:
            return False
        self._fitting = None
        if self._backlog.gangs.stale:
            self._backlog.gangs.update()
        heads = self._queue.heads()
        self._recheck_hopeless(heads, WorkBudget(_WORK_PER_REVIEW))
        reservation, unfinished = self._choose(heads, WorkBudget(_WORK_PER_REVIEW))
        self._set(reservation)
        return unfinished

    def _recheck_hopeless(self, heads: list[Unit], budget: WorkBudget) -> None:
        """Look again at the units that were ruled out longest ago, as far as the budget goes."""
        stale = self._cluster.now - min(self._settings.reserve_after, _LONGEST_MEMORY)
        due = [key for key, since in self._hopeless.items() if since <= stale]
        waiting = {unit.equivalence_key: unit for unit in heads} if due else {}
        for equivalence_key in due:
            if equivalence_key not in waiting:
                del self._hopeless[equivalence_key]
            elif not budget.is_spent:
                del self._hopeless[equivalence_key]
                self._slot(waiting[equivalence_key], budget)

    def _choose(self, heads: list[Unit], budget: WorkBudget) -> tuple[Reservation | None, bool]:
        """Return the reservation, and whether the budget ran out before the choice was certain."""
        current = self._cluster.reservation
        holder = self._queue.get(current.key) if current else None
        slot = self._slot(holder, WorkBudget(0)) if holder else None
        kept = self._reservation(holder, slot) if holder and slot else None
        last_due = max((at for at, unit in enumerate(heads) if self._is_due(unit)), default=-1)
        passed = None
        for unit in heads[: last_due + 1]:
            priority = unit.pods[0].priority
            if kept and priority <= kept.priority:
                break
            if priority == passed or unit.equivalence_key in self._hopeless:
                continue
            # Only what is remembered is charged, so that the next call gets further.
            charged = WorkBudget(budget.left)
            if not (slot := self._slot(unit, charged)):
                if charged.is_spent:
                    return kept, True
                budget = charged
                continue
            if not self._is_due(unit):
                passed = priority  # or old pods would take every slot from a smaller share
            elif slot.awaits or not self._queue.is_active(unit.equivalence_key):
                return self._reservation(unit, slot), False
            else:
                self._fitting = unit.equivalence_key
                break
        return kept, False

    def _is_due(self, unit: Unit) -> bool:
        return self._cluster.now >= self._may_reserve_at(unit)

    def _may_reserve_at(self, unit: Unit) -> float:
        return unit.pods[0].created + self._settings.reserve_after

    def _slot(self, unit: Unit, budget: WorkBudget) -> Slot | None:
        """Return when and where the unit would fit. One that never would is remembered."""
        cluster, pod = self._cluster, unit.pods[0]
        demand = None if unit.equivalence_key in self._hopeless else demand_of(cluster, unit)
        if demand is None:
            return None
        budget.spend(_WORK_PER_UNIT)
        prefer = cluster.reservation.nodes if cluster.reservation else ()
        slot = soonest(cluster, demand, Scope(reservations=False), prefer=prefer, budget=budget)
        if slot:
            ours = np.count_nonzero(~_POOL.rejected_nodes(cluster, pod))
            if len(slot.nodes) / ours <= self._settings.max_share:
                return slot
        self._hopeless[unit.equivalence_key] = cluster.now
        return None

    def _reservation(self, unit: Unit, slot: Slot) -> Reservation:
        cluster, old = self._cluster, self._cluster.reservation
        new_nodes = slot.nodes - old.nodes if old else slot.nodes
        there = [uid for node in new_nodes for uid in cluster.occupants.get(node, ())]
        end = max(stated_end(cluster, pod, slot.at) for pod in unit.pods)
        return Reservation(
            key=unit.key,
            pods=frozenset(pod.uid for pod in unit.pods),
            priority=unit.pods[0].priority,
            nodes=slot.nodes,
            start=None if slot.at == UNKNOWN else slot.at,
            end=None if UNKNOWN in (slot.at, end) else end,
            nominees=frozenset(
                filter(cluster.nomination, [*there, *(old.nominees if old else ())])
            ),
            trusts_annotations=not self._backlog.no_deadlines,
        )

    def _set(self, new: Reservation | None) -> None:
        cluster, old = self._cluster, self._cluster.reservation
        if new == old:
            return
        cluster.reservation = new
        cluster.events.emit(ReservationChanged())
        before, after = (each.pods if each else frozenset() for each in (old, new))
        for uid in sorted(before ^ after):
            if uid in self._backlog.pending:
                self._backlog.enqueue(uid)
