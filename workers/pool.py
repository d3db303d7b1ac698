"""`threadiness` worker processes, each replaced when it dies or falls silent."""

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
from podyard.workers.entry import Recruit
from podyard.workers.process import Orders
from podyard.workers.table import QUEUES

log = Log(__name__)

_GOOD_LIFE = 5.0  # a worker that lasted less is restarted with back-off
_FROZEN_SECONDS = 30  # long enough for a start on a busy machine


class Pool:
    def __init__(
        self,
        settings: Settings,
        store: Broker,
        redis_url: str,
        api: Api | None = None,
        recruits: Iterable[Recruit] = (),
    ) -> None:
        """Workers begin with the credentials of `api`. `recruits` are used before any new one."""
        self.restarts = 0
        self.on_exit: list[Callable[[], None]] = []
        self.settings, self._store, self._redis_url = settings, store, redis_url
        self._api, self._recruits = api, list(recruits)
        self._processes: dict[int, Any] = {}  # by slot
        self._kept: set[int] = set()
        self._slots = Tasks()
        self._stopping = asyncio.Event()

    def start(self) -> None:
        for slot in range(1, self.settings.threadiness + 1):
            if slot not in self._kept:
                self._kept.add(slot)
                self._slots.start(self._keep(slot))

    def adopt(self, settings: Settings) -> None:
        """Grow or shrink to their `threadiness`. A worker that leaves finishes its jobs first."""
        self.settings = settings
        self.start()
        for slot, process in self._processes.items():
            if not self._wanted(slot):
                process.terminate()

    def _wanted(self, slot: int) -> bool:
        return slot <= self.settings.threadiness and not self._stopping.is_set()

    async def stop(self, grace: float) -> None:
        """Let the workers finish their jobs, and kill those that take longer than `grace`."""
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

    async def _keep(self, slot: int) -> None:
        failures = 0
        while self._wanted(slot):
            began = time.monotonic()
            name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
            try:
                ending = f"exit status {await self._live(name, slot)}"
            except OSError as error:
                ending = f"cannot start it: {error}"
            with suppress(RedisDown):  # then its silence tells the leader
                await self._store.run(worker_registry.strike, name, QUEUES)
            for call in self.on_exit:
                call()
            if not self._wanted(slot):
                break
            log.warning("replacing a worker", worker=name, cause=ending)
            self.restarts += 1
            failures = failures + 1 if time.monotonic() - began < _GOOD_LIFE else 0
            if failures > 1:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), backoff(failures, 0.05, 10.0))
        self._kept.remove(slot)

    async def _live(self, name: str, slot: int) -> int:
        settings = self.settings
        log_file = settings.log.dir and settings.log.dir / f"worker-{slot}.log"
        credentials = self._api.credentials if self._api else None
        orders = Orders(name, settings, self._redis_url, self._store.cluster, credentials, log_file)
        recruit = self._recruits.pop() if self._recruits else Recruit()
        process = recruit.process
        log.info("worker started", worker=name, worker_pid=process.pid)
        self._processes[slot] = process
        ended = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_reader(process.sentinel, ended.set)
        minder = asyncio.create_task(self._kill_if_frozen(name, process))
        try:
            await in_thread(lambda: recruit.brief(orders))
            await ended.wait()
        finally:
            minder.cancel()
            loop.remove_reader(process.sentinel)
            del self._processes[slot]
        process.join()
        status: int = process.exitcode
        process.close()
        return status

    async def _kill_if_frozen(self, name: str, process: Any) -> None:
        """Silence counts only while Redis can be reached, and while we ourselves are running."""
        silent = 0.0
        while silent < _FROZEN_SECONDS:
            await asyncio.sleep(5)
            try:
                found = await self._store.run(worker_registry.read)
                marked = await self._store.run(check_identity)
                silent = silent + 5 if marked and name not in found.alive else 0
            except PodyardError:
                silent = 0
        log.warning("killing a worker that has stopped beating", worker=name)
        process.kill()
