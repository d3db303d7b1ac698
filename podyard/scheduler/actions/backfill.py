"""Who holds the reservation, and on which nodes.

There is one at a time. Its holder keeps it until it is placed, could no longer fit, or is passed
by a higher priority: shares move with every pod, and a reservation that moved too would never come
good. Its nodes change only for others that free sooner.
"""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from podyard.model.lifetime import Job
from podyard.scheduler.filters import pool, registry
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.estimates import demand_of
from podyard.scheduler.search.forecast import Budget, Slot, soonest, with_reservation
from podyard.scheduler.state.time_limits import UNKNOWN, stated_end
from podyard.scheduler.values.reservation import Reservation

if TYPE_CHECKING:
    from podyard.scheduler.scheduler import Scheduler

_LONGEST_MEMORY = 30.0  # seconds for which what could not fit is not looked at again
_WORK_PER_STEP = 2000  # about 20 ms
_COST_OF_A_LOOK = 10  # at a unit, however soon it is ruled out


class Backfill:
    def __init__(self, scheduler: "Scheduler") -> None:
        self.no_deadlines: str | None = None  # why activeDeadlineSeconds cannot be written
        self._scheduler, self._cluster, self._queue = scheduler, scheduler.cluster, scheduler.queue
        self._settings = scheduler.cluster.settings.backfill
        self._hopeless: dict[Hashable, float] = {}  # by likeness: since when, oldest first
        self._needless: Hashable = None  # the likeness at which the last review stopped, as it fit
        self._jobs_changed: set[str] = set()
        scheduler.cluster.store.follow(Job, self._job_changed)

    def catch_up(self) -> bool:
        """Before each decision, so that the next holder is known before more room is given out.

        Whether the line may have changed.
        """
        reservation, queue, jobs = self._cluster.reservation, self._queue, self._jobs_changed
        stale = (reservation is not None and not queue.get(reservation.key)) or (
            self._needless is not None and not queue.is_active(self._needless)
        )
        if not (stale or jobs):
            return False
        for pod in self._scheduler.pending.values() if jobs else ():
            if pod.controller and pod.controller.uid in jobs:
                self._scheduler.enqueue(pod.uid)
        jobs.clear()
        if stale:
            self.review()
        return True

    def review(self) -> bool:
        """Make the reservation, or bring it up to date. Call this as time passes.

        One call does a bounded amount of work. Return whether units are left that it has never
        looked at, in which case the next call should come soon.
        """
        if not self._settings.max_share:
            return False
        self._needless = None
        if self._scheduler.gangs.stale:
            self._scheduler.gangs.line_up()
        heads = self._queue.heads()
        self._recheck_hopeless(heads, Budget(_WORK_PER_STEP))
        reservation, unfinished = self._choose(heads, Budget(_WORK_PER_STEP))
        self._set(reservation)
        return unfinished

    def _recheck_hopeless(self, heads: list[Unit], budget: Budget) -> None:
        """Look again at the units that were ruled out longest ago, as far as the budget goes."""
        stale = self._cluster.now - min(self._settings.reserve_after, _LONGEST_MEMORY)
        due = [
            equivalence_key for equivalence_key, since in self._hopeless.items() if since <= stale
        ]
        waiting = {unit.equivalence_key: unit for unit in heads} if due else {}
        for equivalence_key in due:
            if equivalence_key not in waiting:
                del self._hopeless[equivalence_key]
            elif budget.left > 0:
                del self._hopeless[equivalence_key]
                self._slot(waiting[equivalence_key], budget)

    def _choose(self, heads: list[Unit], budget: Budget) -> tuple[Reservation | None, bool]:
        """Return the reservation, and whether the budget ran out before the choice was certain."""
        current = self._cluster.reservation
        holder = self._queue.get(current.key) if current else None
        slot = self._slot(holder, Budget(0)) if holder else None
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
            charged = Budget(budget.left)
            if not (slot := self._slot(unit, charged)):
                if charged.left <= 0:
                    return kept, True
                budget = charged
                continue
            if not self._is_due(unit):
                passed = priority  # or old pods would take every opening from a smaller share
            elif slot.awaits or not self._queue.is_active(unit.equivalence_key):
                return self._reservation(unit, slot), False
            else:
                self._needless = unit.equivalence_key
                break
        return kept, False

    def _is_due(self, unit: Unit) -> bool:
        return self._cluster.now - unit.pods[0].created >= self._settings.reserve_after

    def _slot(self, unit: Unit, budget: Budget) -> Slot | None:
        """Return when and where the unit would fit. One that never would is remembered."""
        cluster, pod = self._cluster, unit.pods[0]
        demand = None if unit.equivalence_key in self._hopeless else demand_of(cluster, unit)
        if demand is None:
            return None
        budget.left -= _COST_OF_A_LOOK
        prefer = cluster.reservation.nodes if cluster.reservation else ()
        with with_reservation(cluster, None):
            slot = soonest(cluster, demand, prefer=prefer, budget=budget)
        if slot:
            ours = np.count_nonzero(~registry.rejected_nodes(cluster, pod, [pool.rejections]))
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
            trusts_annotations=not self.no_deadlines,
        )

    def _set(self, new: Reservation | None) -> None:
        cluster, old = self._cluster, self._cluster.reservation
        if new == old:
            return
        cluster.reservation = new
        cluster.changed.add(Reservation)
        before, after = (
            reservation.pods if reservation else frozenset() for reservation in (old, new)
        )
        for uid in sorted(before ^ after):
            if uid in self._scheduler.pending:
                self._scheduler.enqueue(uid)

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        self._jobs_changed.update(job.uid for job in (old, new) if job)
