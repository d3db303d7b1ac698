"""Finds the tasks that would otherwise never be answered, in every work queue.

A sweep compares the ledger with the queues, the workers and the cluster. A task is *stale* if its
worker died, left or froze, or its deadline has passed, and *abnormal* if the records contradict
each other. A later sweep checks each suspect again, since most were only caught between two states.
It is then dropped from Redis and handed back to whoever sent it.
"""

import asyncio
import time
from collections.abc import Iterable

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.broker import ledger, worker_registry
from podyard.broker.connection import Broker, mark_as_ours
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import Loss
from podyard.errors import PodyardError
from podyard.logs import Log
from podyard.tasks import to_tick, wait_for_event
from podyard.workers.table import QUEUES

log = Log(__name__)

STALE, ABNORMAL = "stale", "abnormal"
# How long a suspect must stay one. A busy worker can be slow to say that it has taken a task.
_CONFIRM_SECONDS = {STALE: 0.1, ABNORMAL: 0.7}
_BUSY_SWEEP, _IDLE_SWEEP = 0.25, 2.0
_PATIENCE_SECONDS = 10.0

RECOVERIES = Counter("podyard_recoveries", "Jobs taken back, and why.", ["kind", "cause"])


class Reconciler(Component):
    """Recovers lost tasks, and tells the dispatcher whether Redis and the workers are there."""

    def __init__(self, context: DaemonContext) -> None:
        self.sweep_now = asyncio.Event()
        self._context, self._digest = context, context.settings.digest
        context.dispatcher.on_outage.append(self.sweep_now.set)  # only a sweep finds Redis back
        self._suspects: dict[str, dict[str, float]] = {STALE: {}, ABNORMAL: {}}  # since, by id
        self._found = ledger.Snapshot(0, {}, {}, {})
        self._warn_at = time.monotonic() + _PATIENCE_SECONDS

    async def run(self) -> None:
        """Sweep for ever, more often while tasks are outstanding."""
        dispatcher = self._context.dispatcher
        replies = asyncio.create_task(dispatcher.read_replies(self.sweep_now.set))
        try:
            while True:
                before = dispatcher.problem, dispatcher.workers
                try:
                    await self._sweep()
                    dispatcher.note_problem(None)
                except PodyardError as error:
                    dispatcher.note_problem(str(error))
                if before != (dispatcher.problem, dispatcher.workers):
                    self._context.changed.set()
                busy = dispatcher.sent or dispatcher.problem or not dispatcher.workers
                await wait_for_event(self.sweep_now, _BUSY_SWEEP if busy else to_tick(_IDLE_SWEEP))
        finally:
            replies.cancel()

    async def lead(self) -> None:
        """Sweep at once, since that publishes the settings that the workers wait for."""
        self.sweep_now.set()

    def metrics(self) -> Iterable[Metric]:
        """Yield the number of workers, and each work queue's depth and age."""
        workers = self._context.dispatcher.workers
        yield GaugeMetricFamily("podyard_workers", "Worker processes that take jobs.", workers)
        depth = GaugeMetricFamily("podyard_queue_depth", "Jobs not yet taken.", labels=["queue"])
        text = "How long the first job in line has waited."
        age = GaugeMetricFamily("podyard_queue_age_seconds", text, labels=["queue"])
        for queue, task_ids in self._found.queued.items():
            depth.add_metric([queue], len(task_ids))
            age.add_metric([queue], self._found.oldest_seconds(queue) or 0)
        yield from (depth, age)

    async def _sweep(self) -> None:
        context, digest = self._context, self._digest
        ours = {task_id for task_id, sent in context.dispatcher.sent.items() if sent.enqueued}
        found, workers = await context.broker.run(
            _read_state, digest if context.leadership.valid else None
        )
        self._found = found
        beats = workers.alive.values()
        context.dispatcher.workers = sum(b.settings == digest and not b.leaving for b in beats)
        if not context.leadership.valid:
            return
        self._warn_if_nobody_works()
        for worker in workers.silent:
            log.warning("a worker has stopped beating", worker=worker)
            await context.broker.run(worker_registry.unregister, worker, QUEUES)
        ours &= context.dispatcher.sent.keys()
        task_ids = ours | found.entries.keys() | found.taken.keys()
        losses = {each: loss for each in task_ids if (loss := self._loss_of(each, found, workers))}
        for task_id in self._confirmed(losses):
            await self._take_back(task_id, losses[task_id])

    def _warn_if_nobody_works(self) -> None:
        dispatcher, now = self._context.dispatcher, time.monotonic()
        if dispatcher.workers or not dispatcher.sent:
            self._warn_at = now + _PATIENCE_SECONDS
        elif now > self._warn_at:
            log.warning("jobs are waiting and no worker takes them", jobs=len(dispatcher.sent))
            self._warn_at = now + 30 * _PATIENCE_SECONDS

    def _loss_of(
        self, task_id: str, found: ledger.Snapshot, workers: worker_registry.WorkerRegistry
    ) -> Loss | None:
        entry, taken = found.entries.get(task_id), found.taken.get(task_id)
        if (task_id in found.entries and entry is None) or (
            task_id in found.taken and taken is None
        ):
            return Loss(ABNORMAL, "unreadable entry")
        sent = self._context.dispatcher.sent.get(task_id)
        if taken:
            if taken.worker not in workers.alive:
                return Loss(STALE, "worker gone")
            # The worker's own time limit should come first.
            overdue = sent and found.now - taken.at > sent.task.deadline + 1
            return Loss(STALE, "past its deadline") if overdue else None
        if entry is None or task_id not in found.queued.get(entry.queue, ()):
            return Loss(ABNORMAL, "job gone")
        return next(filter(None, map(self._loss_of_bind, entry.pods)), None)

    def _loss_of_bind(self, pod: ledger.PodRef) -> Loss | None:
        """Return a loss if a bind's pod or node is gone. Other tasks may well outlive their pod."""
        context, view = self._context, self._context.scheduler.view
        if not pod.node:
            return None
        if pod.uid not in context.pods.items:
            replaced = any(other.full_name == pod.name for other in view.pending.values())
            return Loss(ABNORMAL, "pod replaced" if replaced else "pod gone")
        return None if pod.node in view.nodes else Loss(ABNORMAL, "node gone")

    def _confirmed(self, losses: dict[str, Loss]) -> list[str]:
        """Note new suspects, forget the cleared ones, and return those that have lasted."""
        now, due = time.monotonic(), []
        for kind, since in self._suspects.items():
            since = {
                task_id: since.get(task_id, now)
                for task_id, loss in losses.items()
                if loss.kind == kind
            }
            self._suspects[kind] = since
            due += [task_id for task_id in since if now - since[task_id] >= _CONFIRM_SECONDS[kind]]
        return due

    async def _take_back(self, task_id: str, loss: Loss) -> None:
        dispatcher = self._context.dispatcher
        log.warning("taking back a job", job=task_id, kind=loss.kind, cause=loss.cause)
        RECOVERIES.labels(loss.kind, loss.cause).inc()
        await self._context.broker.run(dispatcher.sender.drop, task_id)
        dispatcher.give_up(task_id, loss)


def _read_state(
    broker: Broker, digest: str | None
) -> tuple[ledger.Snapshot, worker_registry.WorkerRegistry]:
    """Make a sweep's calls in one visit to a thread. A leader gives its settings' digest."""
    if mark_as_ours(broker):
        log.warning("Redis has lost our data; rebuilding the queues")
    if digest:
        worker_registry.publish_settings(broker, digest)
    return ledger.snapshot(broker, QUEUES), worker_registry.read(broker)
