"""Writes the events and conditions that `kubectl describe pod` shows. Binds go first."""

import asyncio
import itertools
import time
from typing import NamedTuple

from podyard.broker.ledger import PodRef
from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.throttle import on_throttled_queue
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import TaskFailed, Work
from podyard.daemon.core.isolator import Isolator
from podyard.kube.events import PodEvent
from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.rate import RateLimit
from podyard.scheduler.values.unschedulable import GATED, Unschedulable
from podyard.tasks import in_steps, to_tick, wait_for_event
from podyard.workers.tasks.report import REPORT, Report, Unscheduled

log = Log(__name__)

_BATCH = 64
_GATHER_SECONDS = 0.1
_IDLE_SECONDS = 1.0  # the scheduler does not signal new reasons, so it is polled
# How long each gives way to binds. Conditions matter sooner, since autoscalers read them.
_EVENTS_YIELD, _CONDITIONS_YIELD = 20.0, 2.0
_EVENTS_TRIED_SECONDS = 600.0
_COUNTS_SECONDS = 300.0
_REPEAT_SECONDS = 3000.0  # events last an hour, and a pod may wait longer
_REVIEW_SECONDS = 60.0


class LastWrite(NamedTuple):
    """Remembers the condition that was last written on a pod."""

    version: int  # of the pod that it was written to
    why: Unschedulable
    at: float


class _Due(NamedTuple):
    """Names a pod whose condition is to be written."""

    namespace: str
    uid: str


def is_due(pod: Pod, why: Unschedulable, last: LastWrite, now: float) -> bool:
    """Return whether to write the condition: at once for a new cause, seldom for new counts."""
    if why.reason == GATED:  # the API server has said so itself
        return False
    # Until the watch shows our last write, the pod's own condition is out of date.
    shown = last.why if last.version == pod.version else _shown_on(pod)
    if (shown.reason, shown.message) == (why.reason, why.message):
        return now - last.at >= _REPEAT_SECONDS
    return shown.gist != why.gist or now - last.at >= _COUNTS_SECONDS


def _shown_on(pod: Pod) -> Unschedulable:
    shown = pod.scheduled
    return Unschedulable(shown.reason, shown.message) if shown else Unschedulable("", "")


class Reporter(Component):
    """Writes events and PodScheduled conditions, within the rate that the settings allow."""

    def __init__(self, context: DaemonContext, binder: Binder) -> None:
        self._context, self._view, self._binder = context, context.scheduler.view, binder
        reports = context.settings.reports
        self._rate = RateLimit(reports.qps, reports.burst)
        # Its own, or the retries of a few namespaces would use up the rate for the rest.
        self._isolated_rate = RateLimit(reports.qps, reports.burst)
        self._size = min(_BATCH, reports.burst)
        self._events = Isolator(self._write_event_batch, lambda event: event.pod.namespace, _BATCH)
        self._conditions = Isolator(self._write_conditions, lambda due: due.namespace, self._size)
        self._to_review: dict[str, None] = {}  # UIDs, in order
        self._written: dict[str, LastWrite] = {}
        self._pods_changed = asyncio.Event()
        self._never_written = LastWrite(0, Unschedulable("", ""), time.monotonic())
        context.pods.subscribe(self._pod_changed, self._pod_changed)

    async def lead(self) -> None:
        """Keep writing events and conditions, and review every pending pod once a minute."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_writing_events())
            group.create_task(self._keep_writing_conditions())
            while True:
                self._to_review |= dict.fromkeys(self._view.pending)
                await asyncio.sleep(_REVIEW_SECONDS)

    async def finish(self) -> None:
        """Write the events that are left."""
        await asyncio.gather(self._write_events(), self._write_events())
        await self._events.tasks.wait()

    def _pod_changed(self, pod: Pod) -> None:
        self._pods_changed.set()
        if pod.uid in self._view.pending:
            self._to_review[pod.uid] = None
        else:
            self._to_review.pop(pod.uid, None)
            self._written.pop(pod.uid, None)

    async def _keep_writing_events(self) -> None:
        while True:
            if not self._context.events:
                await wait_for_event(self._context.event_recorded)
            await asyncio.sleep(_GATHER_SECONDS)
            await asyncio.gather(*(self._write_events(_EVENTS_YIELD) for _ in range(2)))

    async def _write_events(self, patience: float = 0.0) -> None:
        """Write the queued events.

        While binds are backed up, a batch waits until its oldest is `patience` seconds old.
        """
        events = self._context.events
        while events:
            await self._binder.until_keeping_up(patience - events[0].age)
            if not events:
                return
            await self._events.send([events.popleft() for _ in range(min(_BATCH, len(events)))])

    async def _write_event_batch(self, events: list[PodEvent], isolated: bool) -> list[PodEvent]:
        again = await self._write([Report(event) for event in events], isolated)
        return [report.event for report in again if report.event.age < _EVENTS_TRIED_SECONDS]

    async def _keep_writing_conditions(self) -> None:
        pending = self._view.pending
        try:
            while True:
                await asyncio.sleep(_GATHER_SECONDS)
                self._to_review |= dict.fromkeys(self._context.scheduler.take_news())
                if not self._to_review:
                    await wait_for_event(self._pods_changed, to_tick(_IDLE_SECONDS))
                    continue
                await self._binder.until_keeping_up(_CONDITIONS_YIELD)
                uids, self._to_review = list(self._to_review), {}
                due = [
                    _Due(pending[uid].namespace, uid)
                    async for uid in in_steps(uids)
                    if self._reason_to_write(uid)
                ]
                shared = itertools.filterfalse(self._conditions.divert, due)
                while batch := list(itertools.islice(shared, self._size)):
                    await self._rate.take(len(batch))
                    await self._conditions.send(batch)
        finally:
            self._conditions.cancel()

    def _reason_to_write(self, uid: str) -> Unschedulable | None:
        view = self._view
        why = None if uid in view.extender_pods else view.why_waiting(uid)
        last = self._written.get(uid, self._never_written)
        return why if why and is_due(view.pending[uid], why, last, time.monotonic()) else None

    async def _write_conditions(self, due: list[_Due], isolated: bool) -> list[_Due]:
        if isolated:
            await self._isolated_rate.take(len(due))
        reports = []
        for _, uid in due:
            if why := self._reason_to_write(uid):  # again, for time has passed
                pod = self._view.pending[uid]
                self._written[uid] = LastWrite(pod.version, why, time.monotonic())
                event = PodEvent.now(pod, "Warning", "FailedScheduling", why.message)
                reports.append(
                    Report(event, Unscheduled(why.reason, why.message, not pod.scheduled))
                )
                write_log = log.info if self._context.settings.dry_run else log.debug
                write_log("waiting", pod=pod.full_name, reason=why.reason, why=why.message)
        if not reports or self._context.settings.dry_run:
            return []
        again = [report.event.pod for report in await self._write(reports, isolated)]
        for target in again:
            self._written.pop(target.uid, None)
        return [_Due(target.namespace, target.uid) for target in again]

    async def _write(self, reports: list[Report], isolated: bool) -> list[Report]:
        """Have a worker write the reports, and return those that are worth another try."""
        targets = (report.event.pod for report in reports)
        pods = [PodRef(pod.uid, f"{pod.namespace}/{pod.name}") for pod in targets]
        try:
            task = on_throttled_queue(REPORT) if isolated else REPORT
            unwritten = await self._context.dispatcher.do(task, Work(reports, pods))
        except TaskFailed:
            return [report for report in reports if report.condition]
        if unwritten:
            log.warning("cannot report on pods", count=len(unwritten), error=unwritten[0].error)
        refused = (reports[each.index] for each in unwritten if not each.transient)
        self._context.unwritable.update(each.event.pod.uid for each in refused if each.condition)
        return [reports[each.index] for each in unwritten if each.transient]
