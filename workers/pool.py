"""Runs `threadiness` worker processes, and replaces each one that dies or falls silent."""

import asyncio
import secrets
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from podyard.backoff import backoff
from podyard.broker import worker_registry
from podyard.broker.connection import Broker, RedisDown, check_identity
from podyard.errors import PodyardError
from podyard.kube.api import Api
from podyard.logs import Log
from podyard.settings.schema import Settings
from podyard.tasks import Tasks, in_thread
from podyard.workers.entry import SpawnedWorker
from podyard.workers.process import WorkerConfig
from podyard.workers.table import QUEUES

log = Log(__name__)

_STABLE_SECONDS = 5.0  # a worker that lasted less is restarted with back-off
_FROZEN_SECONDS = 30  # long enough for a start on a busy machine


class Pool:
    """Keeps one worker process running in each of its slots."""

    def __init__(
        self,
        settings: Settings,
        broker: Broker,
        redis_url: str,
        api: Api | None = None,
        spawned: Iterable[SpawnedWorker] = (),
    ) -> None:
        """Prepare a pool whose workers begin with the credentials of `api`.

        The `spawned` processes are used before any new one.
        """
        self.restarts = 0
        self.on_exit: list[Callable[[], None]] = []
        self.settings, self._broker, self._redis_url = settings, broker, redis_url
        self._api, self._spawned = api, list(spawned)
        self._processes: dict[int, Any] = {}  # by slot
        self._filled: set[int] = set()
        self._slots = Tasks()
        self._stopping = asyncio.Event()

    def start(self) -> None:
        """Start a worker in every slot that has none."""
        for slot in range(1, self.settings.threadiness + 1):
            if slot not in self._filled:
                self._filled.add(slot)
                self._slots.start(self._keep_filled(slot))

    def adopt(self, settings: Settings) -> None:
        """Grow or shrink to the new `threadiness`.

        A worker that leaves finishes its tasks first.
        """
        self.settings = settings
        self.start()
        for slot, process in self._processes.items():
            if not self._wanted(slot):
                process.terminate()

    def _wanted(self, slot: int) -> bool:
        return slot <= self.settings.threadiness and not self._stopping.is_set()

    async def stop(self, grace: float) -> None:
        """Let the workers finish their tasks, and kill those that take longer than `grace`."""
        self._stopping.set()
        for process in self._processes.values():
            process.terminate()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._slots.wait(), grace)
        for process in self._processes.values():
            log.warning("killing a worker that did not stop in time", worker_pid=process.pid)
            process.kill()
            process.join()
        self._slots.cancel()

    async def _keep_filled(self, slot: int) -> None:
        failures = 0
        while self._wanted(slot):
            began = time.monotonic()
            name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
            try:
                ending = f"exit status {await self._run_worker(name, slot)}"
            except OSError as error:
                ending = f"cannot start it: {error}"
            with suppress(RedisDown):  # then its silence tells the leader
                await self._broker.run(worker_registry.unregister, name, QUEUES)
            for call in self.on_exit:
                call()
            if not self._wanted(slot):
                break
            log.warning("replacing a worker", worker=name, cause=ending)
            self.restarts += 1
            failures = failures + 1 if time.monotonic() - began < _STABLE_SECONDS else 0
            if failures > 1:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), backoff(failures, 0.05, 10.0))
        self._filled.remove(slot)

    async def _run_worker(self, name: str, slot: int) -> int:
        """Run one worker process, and return its exit status."""
        settings = self.settings
        log_file = settings.log.dir and settings.log.dir / f"worker-{slot}.log"
        credentials = self._api.credentials if self._api else None
        config = WorkerConfig(
            name, settings, self._redis_url, self._broker.cluster, credentials, log_file
        )
        worker = self._spawned.pop() if self._spawned else SpawnedWorker()
        process = worker.process
        log.info("worker started", worker=name, worker_pid=process.pid)
        self._processes[slot] = process
        ended = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_reader(process.sentinel, ended.set)
        watchdog = asyncio.create_task(self._kill_if_frozen(name, process))
        try:
            await in_thread(lambda: worker.configure(config))
            await ended.wait()
        finally:
            watchdog.cancel()
            loop.remove_reader(process.sentinel)
            del self._processes[slot]
        process.join()
        status: int = process.exitcode
        process.close()
        return status

    async def _kill_if_frozen(self, name: str, process: Any) -> None:
        """Kill a worker whose heartbeat stops.

        Silence counts only while Redis can be reached, and while we ourselves are running.
        """
        silent = 0.0
        while silent < _FROZEN_SECONDS:
            await asyncio.sleep(5)
            try:
                found = await self._broker.run(worker_registry.read)
                marked = await self._broker.run(check_identity)
                silent = silent + 5 if marked and name not in found.alive else 0
            except PodyardError:
                silent = 0
        log.warning("killing a worker that has stopped beating", worker=name)
        process.kill()
