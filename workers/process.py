"""A worker process: a listener thread for each queue, and one loop on which all jobs run.

A listener waits for its job only briefly and then takes the next, so one stalled call holds up
neither its own queue nor any other.
"""

import asyncio
import functools
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import uvloop

from podyard import logs
from podyard.broker import ledger, worker_registry
from podyard.broker.connection import Broker, RedisDown
from podyard.broker.listener import Delivery, Listener, ring
from podyard.errors import PodyardError
from podyard.kube.api import Api
from podyard.kube.login import Credentials
from podyard.settings.schema import Settings
from podyard.tasks import Tasks, in_thread
from podyard.workers.table import QUEUES, SLOW_QUEUES, TASKS
from podyard.workers.task import Context

log = logs.Log(__name__)

_PATIENCE = 0.25
_FEW_JOBS, _MANY_JOBS = 16, 512  # of one queue at once
# Calls that hang for one namespace must not use these up. The supervisor bounds their jobs.
_WIDE_QUEUES = SLOW_QUEUES | {"bind", "volume", "report"}
_UNSETTLED_BEAT = 0.1  # while there is no leader or no Redis, so that work starts promptly


class Orders(NamedTuple):
    name: str
    settings: Settings
    redis_url: str
    cluster: str
    credentials: Credentials | None  # to begin with; it loads its own once these are stale
    log_file: Path | None


class Worker:
    def __init__(self, context: Context, name: str) -> None:
        self._context = context
        self._name = name
        self._digest = context.settings.digest
        self._loop = asyncio.get_running_loop()
        self._jobs = Tasks()
        self._slots = {
            q: threading.Semaphore(_MANY_JOBS if q in _WIDE_QUEUES else _FEW_JOBS) for q in QUEUES
        }
        self._listeners = {
            queue: Listener(context.store, queue, name, functools.partial(self._handle, queue))
            for queue in QUEUES
        }
        self._accepting = self._leaving = False
        self._problem: str | None = None

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until `stop` is set, and then finish the jobs in hand."""
        for listener in self._listeners.values():
            listener.start()
        while not stop.is_set():
            accepting = await self._beat()
            await self._context.api.fresh_credentials()  # so that the next binds need not wait
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    stop.wait(), worker_registry.BEAT_SECONDS if accepting else _UNSETTLED_BEAT
                )
        self._leaving = True
        drained = asyncio.create_task(self._drain())
        while not drained.done():
            await self._beat()
            await asyncio.wait([drained], timeout=worker_registry.BEAT_SECONDS)
        await self._beat()
        with suppress(RedisDown):
            await self._context.store.run(worker_registry.strike, self._name, QUEUES)

    async def _drain(self) -> None:
        for listener in self._listeners.values():
            listener.stopping.set()
        await self._ring()
        for listener in self._listeners.values():
            await in_thread(listener.join)
        await self._jobs.wait()

    async def _beat(self) -> bool:
        """Whether we may take jobs. Raises WrongRedis."""
        context = self._context
        context.count_api_calls()
        counts = context.counts.copy()
        problem = None
        try:
            leaders = await context.store.run(
                worker_registry.beat, self._name, self._digest, self._leaving, counts
            )
            context.counts -= counts
            await context.store.run(ledger.disown, self._name, self._in_hand)
        except RedisDown as error:
            leaders, problem = None, str(error)
        if leaders not in (None, self._digest):
            problem = "this worker's settings differ from the leader's; give it the same --config"
        if problem and problem != self._problem:
            log.error("taking no jobs", worker=self._name, error=problem)
        self._problem = problem
        accepted, self._accepting = self._accepting, leaders == self._digest
        for listener in self._listeners.values():
            (listener.accepting.set if self._accepting else listener.accepting.clear)()
        if accepted and not self._accepting:
            await self._ring()
        return self._accepting

    def _in_hand(self, job: str) -> bool:
        return any(job in listener.in_hand for listener in self._listeners.values())

    async def _ring(self) -> None:
        with suppress(RedisDown):  # then their waits fail, or run out
            await self._context.store.run(ring, self._listeners.values())

    def _handle(self, queue: str, job: Delivery) -> None:
        """Runs on the queue's listener thread."""
        slot = self._slots[queue]

        def ended(_: object) -> None:
            self._listeners[queue].in_hand.discard(job.id)
            slot.release()

        async def start() -> None:
            task = self._jobs.start(self._perform(job))
            task.add_done_callback(ended)
            await asyncio.wait([task], timeout=0 if queue in SLOW_QUEUES else _PATIENCE)

        slot.acquire()
        asyncio.run_coroutine_threadsafe(start(), self._loop).result()

    async def _perform(self, job: Delivery) -> None:
        try:
            reply = ledger.Reply(job.id, result=await self._call(job))
        except Exception as error:
            expected = isinstance(error, PodyardError | TimeoutError)
            cause = str(error) if isinstance(error, PodyardError) else repr(error)
            (log.warning if expected else log.exception)("a job failed", task=job.task, error=cause)
            reply = ledger.Reply(job.id, error=cause)
        # Until it is settled the ledger says that we have it, and nobody sends it again.
        while True:
            try:
                return await self._context.store.run(ledger.settle, job.reply_to, reply)
            except RedisDown:
                if self._leaving:
                    return None
                await asyncio.sleep(_UNSETTLED_BEAT)

    async def _call(self, job: Delivery) -> object:
        if job.settings != self._digest:
            raise PodyardError(f"the settings of worker {self._name} differ from the leader's")
        task = TASKS.get(job.task)
        if task is None:
            raise PodyardError(f"worker {self._name} knows no task {job.task}")
        async with asyncio.timeout(task.deadline):
            return await task.run(self._context, msgspec.convert(job.payload, task.payload))


def main(orders: Orders) -> None:
    async def run() -> None:
        status = 0
        try:
            await _serve(orders)
        except PodyardError as error:
            log.error("worker cannot go on", worker=orders.name, error=error)
            status = error.exit_status
        os._exit(status)  # threads may still be blocked on Redis

    uvloop.run(run())  # it takes a good part off the cost of each TLS call


async def _serve(orders: Orders) -> None:
    settings = orders.settings
    logs.configure(settings.log.level, settings.log.format, orders.log_file)
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with Api.of(settings, orders.credentials) as api:
        store = Broker(orders.redis_url, settings.queue_prefix, orders.cluster)
        await Worker(Context(settings, api, store), orders.name).run(stop)
