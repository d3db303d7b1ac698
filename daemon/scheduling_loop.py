"""Running the engine, in slices short enough that watches and HTTP stay live."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping

import prometheus_client
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.pod_backoff import PodBackoff
from podyard.daemon.binding.stuck_record import StuckRecorder
from podyard.daemon.binding.takeover import Takeover
from podyard.daemon.core.context import Component, DaemonContext
from podyard.logs import Log
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.state.cluster import Allocation, AllocationKind
from podyard.scheduler.state.shares import Shares
from podyard.tasks import to_tick, wait_for_event

log = Log(__name__)

_SLICE_SECONDS = 0.02
# Reasons of parked pods are refreshed this seldom, which keeps the cost to a few percent of a core.
_REFRESH_SECONDS, _REFRESH_SECONDS_PER_GROUP = 1.0, 0.005
_REFRESHED_AT_ONCE = 32  # groups, so that a new pod never waits behind thousands
# The reservation is reviewed this often, or less if that would take over a twentieth of the time.
_REVIEW_SECONDS, _REST_PER_REVIEW = 0.9, 20
_REST_PER_IDLE_REVIEW = 500  # while no pod has changed
_REST_PER_UNFINISHED_REVIEW = 3
_REFRESH_SHARE, _LONGEST_REFRESH_SECONDS = 0.03, 300.0  # for gangs, of which a try costs far more

ATTEMPTS = prometheus_client.Counter("podyard_attempts", "Tries to place a unit.", ["result"])


class SchedulingLoop(Component):
    def __init__(
        self,
        context: DaemonContext,
        binder: Binder,
        takers: Mapping[AllocationKind, Callable[[Allocation], None]],
    ) -> None:
        """Each claim is handed to the taker for its kind, who must see that it ends."""
        self._context, self._binder, self._takers = context, binder, takers
        self._refreshed_at = 0.0
        self._refreshed_for = 0
        self._to_refresh: list[Hashable] = []  # likenesses, the first in line last
        self._in_vain = 0.0  # seconds spent since then on units that had to wait
        self._reviewed_at = self._review_took = 0.0
        self._reviewed_for = 0
        self._review_unfinished = False
        self._able_at = 0.0  # when it last could have given out room, or was paused
        self._backoff = PodBackoff(context, longest=60.0)
        self._helpers = Takeover(context), StuckRecorder(context, binder)

    async def lead(self) -> None:
        self._able_at = time.monotonic()
        async with asyncio.TaskGroup() as group:
            for helper in self._helpers:
                group.create_task(helper.lead())
            await self._keep_deciding()

    async def _keep_deciding(self) -> None:
        context = self._context
        while not context.fenced:
            await wait_for_event(context.changed, _SLICE_SECONDS)
        self._refreshed_at = time.monotonic()
        if not context.scheduler.queue.parked:
            self._refreshed_for = context.scheduler.pod_changes
        log.info(
            "scheduling", pending=len(context.scheduler.pending), nodes=len(context.nodes.items)
        )
        while True:
            try:
                busy = self._take_a_turn()
            except Exception:
                log.exception("cannot decide")
                await asyncio.sleep(_REFRESH_SECONDS)
                continue
            if busy:
                await asyncio.sleep(0)
            elif self._review_unfinished:
                rest = _REST_PER_UNFINISHED_REVIEW * self._review_took
                await wait_for_event(context.changed, max(rest, _SLICE_SECONDS))
            else:
                await wait_for_event(context.changed, to_tick(_REFRESH_SECONDS))

    def _take_a_turn(self) -> bool:
        """Decide for one slice, and return whether there may be more to do at once."""
        context = self._context
        able = context.may_act and self._binder.room > 0
        busy = able and (self._decide_a_while() or self._refresh())
        if able or context.leadership.paused:
            self._able_at = time.monotonic()
        return busy

    def metrics(self) -> Iterable[prometheus_client.Metric]:
        text = "How long the leader has been unable to give out room, for any cause but a pause."
        seconds = 0 if self._context.leadership.paused else time.monotonic() - self._able_at
        yield GaugeMetricFamily("podyard_stalled_seconds", text, seconds)
        scheduler = self._context.scheduler
        cluster = scheduler.cluster
        waiting = (
            u for u in scheduler.pending if u not in cluster.allocations or cluster.nomination(u)
        )
        waits = map(scheduler.wait_of, waiting)
        text = "Our pods that have no node, by the reason that they wait."
        pending = GaugeMetricFamily("podyard_pending_pods", text, labels=["reason"])
        for reason, pods in Counter(wait.reason if wait else "InLine" for wait in waits).items():
            pending.add_metric([reason], pods)
        yield pending

    def _decide_a_while(self) -> bool:
        """Whether there may be more to decide."""
        self._tell_the_time()
        deadline = time.monotonic() + _SLICE_SECONDS
        while self._binder.room and (began := time.monotonic()) < deadline:
            allocations = self._decide()
            if allocations is None:
                return False
            if not allocations:
                self._in_vain += time.monotonic() - began
            ATTEMPTS.labels("placed" if allocations else "waiting").inc()
            for allocation in allocations:
                try:
                    self._takers[allocation.kind](allocation)
                except Exception as error:
                    if self._binder.is_binding(allocation.pod.uid):
                        log.exception("cannot handle a pod", pod=allocation.pod.full_name)
                    else:
                        self._backoff.crashed(allocation.pod, error)
        return True

    def _tell_the_time(self) -> None:
        scheduler, began = self._context.scheduler, time.monotonic()
        scheduler.cluster.now = time.time()
        changes = scheduler.pod_changes
        rest = _REST_PER_IDLE_REVIEW if changes == self._reviewed_for else _REST_PER_REVIEW
        gap = max(_REVIEW_SECONDS, rest * self._review_took)
        if self._review_unfinished:
            gap = (1 + _REST_PER_UNFINISHED_REVIEW) * self._review_took
        if began - self._reviewed_at >= gap:
            working_since = time.thread_time()  # a busy machine must not put off the next one
            self._review_unfinished = False
            try:
                self._review_unfinished = scheduler.backfill.review()
            except Exception:  # pods can be placed without a reservation
                log.exception("cannot review the reservation")
            self._reviewed_at, self._reviewed_for = began, changes
            self._review_took = time.thread_time() - working_since

    def _decide(self) -> list[Allocation] | None:
        scheduler = self._context.scheduler
        try:
            return scheduler.schedule_one()
        except Exception:
            # It may have come from a parked unit, and then the first in line is not to blame.
            if scheduler.freed:
                scheduler.reconsider()  # this wakes them without looking at any
        try:
            return scheduler.schedule_one()
        except Exception as error:
            pods = (pod for unit in self._culprits() for pod in unit.pods)
            waiting = (pod for pod in pods if pod.uid in scheduler.pending)
            culprits = [pod for pod in waiting if not self._binder.is_binding(pod.uid)]
            if not culprits:
                raise
            for pod in culprits:
                self._backoff.crashed(pod, error)
            return []

    def _culprits(self) -> list[Unit]:
        """Return the units on which the engine has just failed."""
        scheduler = self._context.scheduler
        try:
            unit = scheduler.next_unit()
        except Exception:  # the line reads nothing of a unit but its rank and its share
            return [unit for unit in scheduler.queue if not self._has_a_share(unit)]
        if unit is None:
            return []
        return [other for other in scheduler.queue if other.equivalence_key == unit.equivalence_key]

    def _has_a_share(self, unit: Unit) -> bool:
        try:
            self._context.scheduler.cluster.index(Shares).weighted(unit.pods[0].namespace)
        except Exception:
            return False
        return True

    def _refresh(self) -> bool:
        """A change that cannot help a parked pod may still change why it waits."""
        scheduler = self._context.scheduler
        if not self._to_refresh and self._refresh_is_due():
            self._refreshed_at, self._refreshed_for = time.monotonic(), scheduler.pod_changes
            try:
                self._to_refresh = [
                    unit.equivalence_key for unit in reversed(scheduler.queue.heads())
                ]
            except Exception:  # in any order, then; the unit at fault is found in its turn
                self._to_refresh = list(scheduler.queue.parked)
            self._in_vain = 0.0
        some = self._to_refresh[-_REFRESHED_AT_ONCE:]
        del self._to_refresh[-_REFRESHED_AT_ONCE:]
        for equivalence_key in some:
            scheduler.queue.requeue_class(equivalence_key)
        return bool(some)

    def _refresh_is_due(self) -> bool:
        scheduler = self._context.scheduler
        groups = len(scheduler.queue.parked)
        if not groups or scheduler.pod_changes == self._refreshed_for:
            return False
        earned = min(self._in_vain / _REFRESH_SHARE, _LONGEST_REFRESH_SECONDS)
        gap = max(_REFRESH_SECONDS, groups * _REFRESH_SECONDS_PER_GROUP, earned)
        return time.monotonic() - self._refreshed_at >= gap
