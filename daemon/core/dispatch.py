"""Sends tasks to the workers, and gets their results whatever happens on the way.

A task is sent again until it is answered or has failed 15 times. The reconciler says when a task is
lost; a worker says when it raised.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic

import msgspec
from prometheus_client import Counter

from podyard.backoff import backoff
from podyard.broker import ledger
from podyard.broker.connection import Broker, RedisDown
from podyard.broker.jobs import Sender, TaskMessage
from podyard.daemon.leader.leadership import Leadership
from podyard.errors import PodyardError
from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.tasks import until, wait_for_event
from podyard.text import some
from podyard.workers.table import QUEUES
from podyard.workers.task import P, R, Task

log = Log(__name__)

MAX_FAILURES = 15
_NAMED_PODS = 8
_RETRY_SECONDS = 0.1

TASK_RESULTS = Counter("podyard_jobs", "Jobs sent, by how they ended.", ["queue", "result"])


class TaskFailed(PodyardError):
    """The task failed too often, and is now in RQ's failed registry."""


@dataclass(frozen=True)
class Loss:
    """Says why an attempt at a task was given up."""

    kind: str  # stale, abnormal or paused
    cause: str


@dataclass(frozen=True)
class Work(Generic[P]):
    """Holds a task's payload, and the pods that it is about."""

    payload: P
    pods: Sequence[ledger.PodRef] = ()  # named in the ledger and in the task's description


@dataclass
class Sent:
    """Tracks one attempt at a task until it is answered."""

    task: Task[Any, Any]
    answer: asyncio.Future[ledger.Reply | Loss]
    enqueued: bool = False


def ref(pod: Pod, node: str = "") -> ledger.PodRef:
    """Return the ledger's reference to a pod, with the node that it is being bound to."""
    return ledger.PodRef(pod.uid, pod.full_name, node)


class Dispatcher:
    """Runs tasks on the workers, for all of the supervisor's components."""

    def __init__(self, broker: Broker, settings_digest: str, leadership: Leadership) -> None:
        self.sender = Sender(broker, QUEUES)
        self.sent: dict[str, Sent] = {}
        # The reconciler sets the next two.
        self.workers = 0  # that are alive and take our tasks
        self.problem: str | None = "not reached yet"
        self.draining = False  # we are stopping, and what is left to send needs no Lease
        self.on_failure: list[Callable[[str], None]] = []
        self.on_outage: list[Callable[[], None]] = []
        self._broker, self._digest, self._leadership = broker, settings_digest, leadership
        self._name = secrets.token_hex(8)
        self._sending = asyncio.Event()
        for queue in QUEUES:  # from zero, or an alert on its increase would miss the first
            TASK_RESULTS.labels(queue, "failed")

    async def do(
        self,
        task: Task[P, R],
        work: Work[P],
        recheck: Callable[[Loss | None], Work[P]] | None = None,
    ) -> R:
        """Run a task on a worker and return its result, or raise TaskFailed.

        Before each new attempt, `recheck` returns what is left to do. It may raise to give up.
        """
        failures = 0
        while True:
            message = self._message(task, work, failures)
            answer = await self._send(message, task)
            if answer is None:  # Redis or the Lease is not there, which is no fault of the work's
                await asyncio.sleep(_RETRY_SECONDS)
            elif isinstance(answer, ledger.Reply) and answer.error is None:
                TASK_RESULTS.labels(task.queue, "done").inc()
                return msgspec.convert(answer.result, task.result)
            else:
                failures += 1
                lost = isinstance(answer, Loss)
                TASK_RESULTS.labels(task.queue, "lost" if lost else "raised").inc()
                if failures == MAX_FAILURES:
                    raise await self._record_failure(message, answer)
                await asyncio.sleep(0 if lost else backoff(failures, 0.005, 10.0))
            if recheck:
                work = recheck(answer if isinstance(answer, Loss) else None)

    def give_up(self, task_id: str, loss: Loss) -> None:
        """Stop waiting for a lost attempt, so that `do` makes another."""
        self._answer(task_id, loss)

    async def cancel_for_pause(self) -> bool:
        """Cancel the queued tasks that a pause stops.

        Return whether those that were running have ended within two seconds.
        """
        task_ids = [task_id for task_id, sent in self.sent.items() if sent.task.stopped_by_pause]
        running = (await self._broker.run(ledger.snapshot, ())).taken if task_ids else {}
        for task_id in task_ids:
            if task_id not in running:
                await self._broker.run(self.sender.drop, task_id)
                self.give_up(task_id, Loss("paused", "called off"))
        return await until(lambda: self.sent.keys().isdisjoint(task_ids), 2.0)

    async def read_replies(self, on_silence: Callable[[], None]) -> None:
        """Deliver the workers' replies for ever.

        `on_silence` is called when tasks are outstanding, and a second has passed with no reply.
        """
        while True:
            if not self.sent:
                await wait_for_event(self._sending)
            try:
                replies = await self._broker.run(ledger.next_replies, self._name)
            except RedisDown:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            for reply in replies:
                self._answer(reply.job, reply)
            if self.sent and not replies:
                on_silence()

    def _answer(self, task_id: str, answer: ledger.Reply | Loss) -> None:
        sent = self.sent.get(task_id)
        if sent and not sent.answer.done():
            sent.answer.set_result(answer)

    async def _send(self, message: TaskMessage, task: Task[Any, Any]) -> ledger.Reply | Loss | None:
        if self.problem or not (self._leadership.valid or self.draining):
            return None
        sent = self.sent[message.id] = Sent(task, asyncio.get_running_loop().create_future())
        try:
            await self._broker.run(self.sender.send, message)
            sent.enqueued = True
            self._sending.set()
            return await sent.answer
        except RedisDown as error:
            self.note_problem(str(error))
            for call in self.on_outage:
                call()
            return None
        finally:
            del self.sent[message.id]

    def note_problem(self, problem: str | None) -> None:
        """Record why Redis cannot be used, or with None that it can."""
        if problem and problem != self.problem:
            log.error("Redis is out of use", error=problem)
        self.problem = problem

    def _message(self, task: Task[P, Any], work: Work[P], failures: int) -> TaskMessage:
        names = some([pod.name for pod in work.pods], _NAMED_PODS)
        return TaskMessage(
            id=f"{task.queue}-{secrets.token_hex(8)}",
            task=task.name,
            payload=msgspec.to_builtins(work.payload),
            description=f"{task.name} {names}".rstrip(),
            reply_to=self._name,
            settings=self._digest,
            entry=ledger.LedgerEntry(task.queue, tuple(work.pods), failures, time.time()),
        )

    async def _record_failure(self, message: TaskMessage, last: ledger.Reply | Loss) -> TaskFailed:
        error = last.cause if isinstance(last, Loss) else str(last.error)
        summary = f"job {message.id} ({message.description}) failed {MAX_FAILURES} times: {error}"
        log.error("giving up on a job", job=message.id, what=message.description, error=error)
        TASK_RESULTS.labels(message.entry.queue, "failed").inc()
        with suppress(RedisDown):
            await self._broker.run(self.sender.record_failure, message, error)
        for call in self.on_failure:
            call(summary)
        return TaskFailed(summary)
