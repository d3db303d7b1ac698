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
from podyard.scheduler.search.estimates import want_of
from podyard.scheduler.search.forecast import Budget, Opening, soonest, with_booking
from podyard.scheduler.state.time_limits import UNKNOWN, stated_end
from podyard.scheduler.values.reservation import Booking

if TYPE_CHECKING:
    from podyard.scheduler.scheduler import Engine

_LONGEST_MEMORY = 30.0  # seconds for which what could not fit is not looked at again
_WORK_PER_STEP = 2000  # about 20 ms
_COST_OF_A_LOOK = 10  # at a unit, however soon it is ruled out


class Backfill:
    def __init__(self, engine: "Engine") -> None:
        self.no_deadlines: str | None = None  # why activeDeadlineSeconds cannot be written
        self._engine, self._cluster, self._line = engine, engine.cluster, engine.line
        self._settings = engine.cluster.settings.backfill
        self._hopeless: dict[Hashable, float] = {}  # by likeness: since when, oldest first
        self._needless: Hashable = None  # the likeness at which the last review stopped, as it fit
        self._jobs_changed: set[str] = set()
        engine.cluster.store.follow(Job, self._job_changed)

    def catch_up(self) -> bool:
        """Before each decision, so that the next holder is known before more room is given out.

        Whether the line may have changed.
        """
        booking, line, jobs = self._cluster.booking, self._line, self._jobs_changed
        stale = (booking is not None and not line.get(booking.key)) or (
            self._needless is not None and not line.is_woken(self._needless)
        )
        if not (stale or jobs):
            return False
        for pod in self._engine.pending.values() if jobs else ():
            if pod.controller and pod.controller.uid in jobs:
                self._engine.join_line(pod.uid)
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
        if self._engine.gangs.stale:
            self._engine.gangs.line_up()
        heads = self._line.heads()
        self._recheck_hopeless(heads, Budget(_WORK_PER_STEP))
        booking, unfinished = self._choose(heads, Budget(_WORK_PER_STEP))
        self._set(booking)
        return unfinished

    def _recheck_hopeless(self, heads: list[Unit], budget: Budget) -> None:
        """Look again at the units that were ruled out longest ago, as far as the budget goes."""
        stale = self._cluster.now - min(self._settings.reserve_after, _LONGEST_MEMORY)
        due = [likeness for likeness, since in self._hopeless.items() if since <= stale]
        waiting = {unit.likeness: unit for unit in heads} if due else {}
        for likeness in due:
            if likeness not in waiting:
                del self._hopeless[likeness]
            elif budget.left > 0:
                del self._hopeless[likeness]
                self._opening(waiting[likeness], budget)

    def _choose(self, heads: list[Unit], budget: Budget) -> tuple[Booking | None, bool]:
        """Return the reservation, and whether the budget ran out before the choice was certain."""
        current = self._cluster.booking
        holder = self._line.get(current.key) if current else None
        opening = self._opening(holder, Budget(0)) if holder else None
        kept = self._booking(holder, opening) if holder and opening else None
        last_due = max((at for at, unit in enumerate(heads) if self._is_due(unit)), default=-1)
        passed = None
        for unit in heads[: last_due + 1]:
            priority = unit.pods[0].priority
            if kept and priority <= kept.priority:
                break
            if priority == passed or unit.likeness in self._hopeless:
                continue
            # Only what is remembered is charged, so that the next call gets further.
            charged = Budget(budget.left)
            if not (opening := self._opening(unit, charged)):
                if charged.left <= 0:
                    return kept, True
                budget = charged
                continue
            if not self._is_due(unit):
                passed = priority  # or old pods would take every opening from a smaller share
            elif opening.awaits or not self._line.is_woken(unit.likeness):
                return self._booking(unit, opening), False
            else:
                self._needless = unit.likeness
                break
        return kept, False

    def _is_due(self, unit: Unit) -> bool:
        return self._cluster.now - unit.pods[0].created >= self._settings.reserve_after

    def _opening(self, unit: Unit, budget: Budget) -> Opening | None:
        """Return when and where the unit would fit. One that never would is remembered."""
        cluster, pod = self._cluster, unit.pods[0]
        want = None if unit.likeness in self._hopeless else want_of(cluster, unit)
        if want is None:
            return None
        budget.left -= _COST_OF_A_LOOK
        prefer = cluster.booking.nodes if cluster.booking else ()
        with with_booking(cluster, None):
            opening = soonest(cluster, want, prefer=prefer, budget=budget)
        if opening:
            ours = np.count_nonzero(~registry.refused_nodes(cluster, pod, [pool.refusals]))
            if len(opening.nodes) / ours <= self._settings.max_share:
                return opening
        self._hopeless[unit.likeness] = cluster.now
        return None

    def _booking(self, unit: Unit, opening: Opening) -> Booking:
        cluster, old = self._cluster, self._cluster.booking
        new_nodes = opening.nodes - old.nodes if old else opening.nodes
        there = [uid for node in new_nodes for uid in cluster.occupants.get(node, ())]
        end = max(stated_end(cluster, pod, opening.at) for pod in unit.pods)
        return Booking(
            key=unit.key,
            pods=frozenset(pod.uid for pod in unit.pods),
            priority=unit.pods[0].priority,
            nodes=opening.nodes,
            start=None if opening.at == UNKNOWN else opening.at,
            end=None if UNKNOWN in (opening.at, end) else end,
            nominees=frozenset(
                filter(cluster.nomination, [*there, *(old.nominees if old else ())])
            ),
            trusts_annotations=not self.no_deadlines,
        )

    def _set(self, new: Booking | None) -> None:
        cluster, old = self._cluster, self._cluster.booking
        if new == old:
            return
        cluster.booking = new
        cluster.changed.add(Booking)
        before, after = (booking.pods if booking else frozenset() for booking in (old, new))
        for uid in sorted(before ^ after):
            if uid in self._engine.pending:
                self._engine.join_line(uid)

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        self._jobs_changed.update(job.uid for job in (old, new) if job)
