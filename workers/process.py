"""A worker process has a listener thread for each work queue, and one loop that runs all tasks.

A listener waits for its task only briefly and then takes the next, so one stalled call holds up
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
from podyard.broker.listener import Delivery, Listener, interrupt
from podyard.errors import PodyardError
from podyard.kube.api import Api
from podyard.kube.login import Credentials
from podyard.settings.schema import Settings
from podyard.tasks import Tasks, in_thread
from podyard.workers.table import QUEUES, SLOW_QUEUES, TASKS
from podyard.workers.task import WorkerContext

log = logs.Log(__name__)

_WAIT_SECONDS = 0.25
_FEW_TASKS, _MANY_TASKS = 16, 512  # of one queue at once
# Calls that hang for one namespace must not use these up. The supervisor bounds their tasks.
_WIDE_QUEUES = SLOW_QUEUES | {"bind", "volume", "report"}
_RETRY_SECONDS = 0.1  # while there is no leader or no Redis, so that work starts promptly


class WorkerConfig(NamedTuple):
    """Holds all that a worker process is told by its parent."""

    name: str
    settings: Settings
    redis_url: str
    cluster: str
    credentials: Credentials | None  # to begin with; it loads its own once these are stale
    log_file: Path | None


class Worker:
    """Runs the tasks that its listeners take, and sends heartbeats."""

    def __init__(self, context: WorkerContext, name: str) -> None:
        self._context = context
        self._name = name
        self._digest = context.settings.digest
        self._loop = asyncio.get_running_loop()
        self._running = Tasks()
        self._slots = {
            q: threading.Semaphore(_MANY_TASKS if q in _WIDE_QUEUES else _FEW_TASKS) for q in QUEUES
        }
        self._listeners = {
            queue: Listener(context.broker, queue, name, functools.partial(self._handle, queue))
            for queue in QUEUES
        }
        self._accepting = self._leaving = False
        self._problem: str | None = None

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until `stop` is set, and then finish the running tasks."""
        for listener in self._listeners.values():
            listener.start()
        while not stop.is_set():
            accepting = await self._beat()
            await self._context.api.fresh_credentials()  # so that the next binds need not wait
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    stop.wait(), worker_registry.BEAT_SECONDS if accepting else _RETRY_SECONDS
                )
        self._leaving = True
        drained = asyncio.create_task(self._drain())
        while not drained.done():
            await self._beat()
            await asyncio.wait([drained], timeout=worker_registry.BEAT_SECONDS)
        await self._beat()
        with suppress(RedisDown):
            await self._context.broker.run(worker_registry.unregister, self._name, QUEUES)

    async def _drain(self) -> None:
        for listener in self._listeners.values():
            listener.stopping.set()
        await self._interrupt_listeners()
        for listener in self._listeners.values():
            await in_thread(listener.join)
        await self._running.wait()

    async def _beat(self) -> bool:
        """Send a heartbeat, and return whether we may take tasks. May raise WrongRedis."""
        context = self._context
        context.count_api_calls()
        counts = context.counts.copy()
        problem = None
        try:
            leader_digest = await context.broker.run(
                worker_registry.beat, self._name, self._digest, self._leaving, counts
            )
            context.counts -= counts
            await context.broker.run(ledger.disown, self._name, self._is_running)
        except RedisDown as error:
            leader_digest, problem = None, str(error)
        if leader_digest not in (None, self._digest):
            problem = "this worker's settings differ from the leader's; give it the same --config"
        if problem and problem != self._problem:
            log.error("taking no jobs", worker=self._name, error=problem)
        self._problem = problem
        accepted, self._accepting = self._accepting, leader_digest == self._digest
        for listener in self._listeners.values():
            (listener.accepting.set if self._accepting else listener.accepting.clear)()
        if accepted and not self._accepting:
            await self._interrupt_listeners()
        return self._accepting

    def _is_running(self, task_id: str) -> bool:
        return any(task_id in listener.running for listener in self._listeners.values())

    async def _interrupt_listeners(self) -> None:
        with suppress(RedisDown):  # then their waits fail, or run out
            await self._context.broker.run(interrupt, self._listeners.values())

    def _handle(self, queue: str, delivery: Delivery) -> None:
        """Start a task on the loop, and wait briefly for it. This runs on a listener's thread."""
        slot = self._slots[queue]

        def ended(_: object) -> None:
            self._listeners[queue].running.discard(delivery.id)
            slot.release()

        async def start() -> None:
            task = self._running.start(self._perform(delivery))
            task.add_done_callback(ended)
            await asyncio.wait([task], timeout=0 if queue in SLOW_QUEUES else _WAIT_SECONDS)

        slot.acquire()
        asyncio.run_coroutine_threadsafe(start(), self._loop).result()

    async def _perform(self, delivery: Delivery) -> None:
        try:
            reply = ledger.Reply(delivery.id, result=await self._call(delivery))
        except Exception as error:
            expected = isinstance(error, PodyardError | TimeoutError)
            cause = str(error) if isinstance(error, PodyardError) else repr(error)
            (log.warning if expected else log.exception)(
                "a job failed", task=delivery.task, error=cause
            )
            reply = ledger.Reply(delivery.id, error=cause)
        # Until it is settled the ledger says that we have it, and nobody sends it again.
        while True:
            try:
                return await self._context.broker.run(ledger.settle, delivery.reply_to, reply)
            except RedisDown:
                if self._leaving:
                    return None
                await asyncio.sleep(_RETRY_SECONDS)

    async def _call(self, delivery: Delivery) -> object:
        if delivery.settings != self._digest:
            raise PodyardError(f"the settings of worker {self._name} differ from the leader's")
        task = TASKS.get(delivery.task)
        if task is None:
            raise PodyardError(f"worker {self._name} knows no task {delivery.task}")
        async with asyncio.timeout(task.deadline):
            return await task.run(self._context, msgspec.convert(delivery.payload, task.payload))


def main(config: WorkerConfig) -> None:
    """Run the worker until it is told to stop, and exit the process."""

    async def run() -> None:
        status = 0
        try:
            await _serve(config)
        except PodyardError as error:
            log.error("worker cannot go on", worker=config.name, error=error)
            status = error.exit_status
        os._exit(status)  # threads may still be blocked on Redis

    uvloop.run(run())  # it takes a good part off the cost of each TLS call


async def _serve(config: WorkerConfig) -> None:
    settings = config.settings
    logs.configure(settings.log.level, settings.log.format, config.log_file)
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with Api.of(settings, config.credentials) as api:
        broker = Broker(config.redis_url, settings.queue_prefix, config.cluster)
        await Worker(WorkerContext(settings, api, broker), config.name).run(stop)
