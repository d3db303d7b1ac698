"""Having the workers do something, and getting its result whatever happens on the way.

Work is sent again until it is answered or has failed 15 times. The reconciler says when a job is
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
from podyard.broker.jobs import Order, Sender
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

JOBS = Counter("podyard_jobs", "Jobs sent, by how they ended.", ["queue", "result"])


class JobFailed(PodyardError):
    """The work failed too often, and now lies in RQ's failed registry."""


@dataclass(frozen=True)
class Loss:
    """Why a job was given up."""

    kind: str  # stale, abnormal or paused
    cause: str


@dataclass(frozen=True)
class Work(Generic[P]):
    payload: P
    pods: Sequence[ledger.PodRef] = ()  # named in the ledger and in the job's description


@dataclass
class Sent:
    task: Task[Any, Any]
    answer: asyncio.Future[ledger.Reply | Loss]
    enqueued: bool = False


def ref(pod: Pod, node: str = "") -> ledger.PodRef:
    return ledger.PodRef(pod.uid, pod.full_name, node)


class Dispatcher:
    def __init__(self, store: Broker, settings_digest: str, leadership: Leadership) -> None:
        self.sender = Sender(store, QUEUES)
        self.sent: dict[str, Sent] = {}
        self.workers = 0  # that are alive and take our jobs; the reconciler keeps this and the next
        self.problem: str | None = "not reached yet"
        self.draining = False  # we are stopping, and what is left to send needs no Lease
        self.on_failure: list[Callable[[str], None]] = []
        self.on_outage: list[Callable[[], None]] = []
        self._store, self._digest, self._leadership = store, settings_digest, leadership
        self._name = secrets.token_hex(8)
        self._sending = asyncio.Event()
        for queue in QUEUES:  # from zero, or an alert on its increase would miss the first
            JOBS.labels(queue, "failed")

    async def do(
        self,
        task: Task[P, R],
        work: Work[P],
        recheck: Callable[[Loss | None], Work[P]] | None = None,
    ) -> R:
        """`recheck` says what is left to do before each resend. It may raise to give up."""
        failures = 0
        while True:
            order = self._order(task, work, failures)
            answer = await self._send(order, task)
            if answer is None:  # Redis or the Lease is not there, which is no fault of the work's
                await asyncio.sleep(_RETRY_SECONDS)
            elif isinstance(answer, ledger.Reply) and answer.error is None:
                JOBS.labels(task.queue, "done").inc()
                return msgspec.convert(answer.result, task.result)
            else:
                failures += 1
                lost = isinstance(answer, Loss)
                JOBS.labels(task.queue, "lost" if lost else "raised").inc()
                if failures == MAX_FAILURES:
                    raise await self._bury(order, answer)
                await asyncio.sleep(0 if lost else backoff(failures, 0.005, 10.0))
            if recheck:
                work = recheck(answer if isinstance(answer, Loss) else None)

    def give_up(self, job: str, loss: Loss) -> None:
        self._answer(job, loss)

    async def call_off(self) -> bool:
        """Take back the jobs that a pause stops. Whether those that were running have ended."""
        jobs = [job for job, sent in self.sent.items() if sent.task.stopped_by_pause]
        running = (await self._store.run(ledger.snapshot, ())).taken if jobs else {}
        for job in jobs:
            if job not in running:
                await self._store.run(self.sender.drop, job)
                self.give_up(job, Loss("paused", "called off"))
        return await until(lambda: self.sent.keys().isdisjoint(jobs), 2.0)

    async def read_replies(self, on_silence: Callable[[], None]) -> None:
        """`on_silence` is called when work is out, and a second has passed with no reply."""
        while True:
            if not self.sent:
                await wait_for_event(self._sending)
            try:
                replies = await self._store.run(ledger.next_replies, self._name)
            except RedisDown:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            for reply in replies:
                self._answer(reply.job, reply)
            if self.sent and not replies:
                on_silence()

    def _answer(self, job: str, answer: ledger.Reply | Loss) -> None:
        sent = self.sent.get(job)
        if sent and not sent.answer.done():
            sent.answer.set_result(answer)

    async def _send(self, order: Order, task: Task[Any, Any]) -> ledger.Reply | Loss | None:
        if self.problem or not (self._leadership.valid or self.draining):
            return None
        sent = self.sent[order.id] = Sent(task, asyncio.get_running_loop().create_future())
        try:
            await self._store.run(self.sender.send, order)
            sent.enqueued = True
            self._sending.set()
            return await sent.answer
        except RedisDown as error:
            self.note_problem(str(error))
            for call in self.on_outage:
                call()
            return None
        finally:
            del self.sent[order.id]

    def note_problem(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.error("Redis is out of use", error=problem)
        self.problem = problem

    def _order(self, task: Task[P, Any], work: Work[P], failures: int) -> Order:
        names = some([pod.name for pod in work.pods], _NAMED_PODS)
        return Order(
            id=f"{task.queue}-{secrets.token_hex(8)}",
            task=task.name,
            payload=msgspec.to_builtins(work.payload),
            description=f"{task.name} {names}".rstrip(),
            reply_to=self._name,
            settings=self._digest,
            entry=ledger.Entry(task.queue, tuple(work.pods), failures, time.time()),
        )

    async def _bury(self, order: Order, last: ledger.Reply | Loss) -> JobFailed:
        error = last.cause if isinstance(last, Loss) else str(last.error)
        message = f"job {order.id} ({order.description}) failed {MAX_FAILURES} times: {error}"
        log.error("giving up on a job", job=order.id, what=order.description, error=error)
        JOBS.labels(order.entry.queue, "failed").inc()
        with suppress(RedisDown):
            await self._store.run(self.sender.bury, order, error)
        for call in self.on_failure:
            call(message)
        return JobFailed(message)
