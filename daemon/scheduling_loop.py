"""Driving the scheduler, in slices short enough that the watches and HTTP stay live."""

import asyncio
import time
from collections.abc import Iterable

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.cycle import Attempt, BindingCycle
from podyard.daemon.binding.eviction_keeper import EvictionKeeper
from podyard.daemon.core.context import Component, DaemonContext
from podyard.logs import Log
from podyard.tasks import wait_for_event

log = Log(__name__)

_SLICE_SECONDS = 0.02
_LONGEST_SLEEP = 1.0

ATTEMPTS = Counter("podyard_attempts", "Tries to place a unit.", ["result"])
_PLACED, _WAITING = ATTEMPTS.labels("placed"), ATTEMPTS.labels("waiting")


class SchedulingLoop(Component):
    """Passes the time to the scheduler, and its decisions to the binding cycle."""

    def __init__(
        self, context: DaemonContext, cycle: BindingCycle, binder: Binder, keeper: EvictionKeeper
    ) -> None:
        self._context, self._scheduler = context, context.scheduler
        self._cycle, self._binder, self._keeper = cycle, binder, keeper
        self._able_at = 0.0  # when it last could have allocated, or was paused

    async def lead(self) -> None:
        """Schedule, once no earlier leader's Binding can land unseen."""
        context = self._context
        self._able_at = time.monotonic()
        while not context.fenced:
            await wait_for_event(context.changed, _SLICE_SECONDS)
        await self._keeper.restored.wait()  # or another pod could take a moved one's place
        log.info(
            "scheduling", pending=len(self._scheduler.view.pending), nodes=len(context.nodes.items)
        )
        while True:
            try:
                seconds = self._run_one_slice()
            except Exception:
                log.exception("cannot decide")
                await asyncio.sleep(_LONGEST_SLEEP)
                continue
            if seconds > 0 and not context.changed.is_set():
                await wait_for_event(context.changed, seconds)
            else:
                await asyncio.sleep(0)
            context.changed.clear()

    def metrics(self) -> Iterable[Metric]:
        """Yield for how long the loop has stalled, and how many pods wait."""
        text = "How long the leader has been unable to give out room, for any cause but a pause."
        seconds = 0 if self._context.leadership.paused else time.monotonic() - self._able_at
        yield GaugeMetricFamily("podyard_stalled_seconds", text, seconds)
        text = "Our pods that have no node, by the reason that they wait."
        pending = GaugeMetricFamily("podyard_pending_pods", text, labels=["reason"])
        for reason, pods in self._scheduler.view.waiting_by_reason().items():
            pending.add_metric([reason], pods)
        yield pending

    def _run_one_slice(self) -> float:
        """Decide for one slice, and return how long the loop may sleep if nothing changes."""
        may_act = self._context.may_act
        able = may_act and self._binder.room
        if able or self._context.leadership.paused:
            self._able_at = time.monotonic()
        self._scheduler.allow_binding(may_act)
        seconds = self._tick()
        if not able:
            self._scheduler.update_queue()  # so that what is shown follows Jobs and reloads
            return max(seconds, _SLICE_SECONDS)
        deadline = time.monotonic() + _SLICE_SECONDS
        while (room := self._binder.room) and time.monotonic() < deadline:
            decision = self._scheduler.schedule_one(room)
            if decision is None:
                return self._tick()
            if decision:
                _PLACED.inc(1 if decision[0].pod.gang else len(decision))
            else:
                _WAITING.inc()
            for allocation in decision:
                self._cycle.submit(Attempt(allocation))
        return 0.0

    def _tick(self) -> float:
        """Fire the scheduler's timers, and return the seconds until the next is due."""
        now = time.time()
        due = self._scheduler.tick(now, time.monotonic())
        return _LONGEST_SLEEP if due is None else min(due - now, _LONGEST_SLEEP)
