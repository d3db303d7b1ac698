"""Sends the writes of the devices stage in batches, and one at most for an object's version."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

from podyard.daemon.binding.cycle import BindingCycle
from podyard.daemon.binding.outbox import SLOW_TASK
from podyard.daemon.core.dispatch import TaskFailed, Work
from podyard.kube.claims import Write
from podyard.kube.errors import ApiError
from podyard.workers.tasks.devices import WRITE_CLAIMS


class _Stopped(Exception):
    """The task must not be sent again."""


class ClaimWriter:
    """Writes objects, each known by a key. What a write has done is learnt from the watch alone."""

    def __init__(
        self,
        cycle: BindingCycle,
        failed: Callable[[Hashable, ApiError | None], None],
        due: asyncio.Event,
    ) -> None:
        """`failed` hears of each write that is refused, and with None of each that is not sent.

        `due` is set when writes that have been kept back want another `flush`.
        """
        self._due = due
        self._fresh_tasks: Counter[str] = Counter()  # by namespace
        self._cycle, self._context, self._failed = cycle, cycle.context, failed
        self._sent: dict[Hashable, int] = {}  # the version that the last write named
        # A task has one namespace's writes, so that no pod waits for another's webhook.
        self._queued: dict[str, list[tuple[Hashable, int, Write]]] = defaultdict(list)

    def is_out(self, key: Hashable, version: int) -> bool:
        """Return whether the watch has yet to show what came of a write to this version."""
        if self._sent.get(key, version) != version:
            del self._sent[key]
        return key in self._sent

    def post(self, key: Hashable, version: int, write: Write) -> None:
        """Have the write sent with the next `flush`."""
        self._sent[key] = version
        self._queued[write.namespace].append((key, version, write))

    def forget(self, key: Hashable) -> None:
        """Allow another write to the object, whatever its version."""
        self._sent.pop(key, None)

    def clear(self) -> None:
        """Forget every write, as a leader does when its term ends."""
        self._sent.clear()
        self._queued.clear()

    def flush(self) -> None:
        """Send what has been posted, but let a batch fill while the workers have others.

        A task costs as much as several writes, and the watch hands claims on one at a time.
        """
        size, most = self._cycle.batch_size, max(self._context.dispatcher.workers, 1)
        for namespace, writes in list(self._queued.items()):
            while len(writes) >= size or (writes and self._fresh_tasks[namespace] < most):
                self._start(namespace, writes[:size])
                del writes[:size]
            if not writes:
                del self._queued[namespace]

    def _start(self, namespace: str, batch: list[tuple[Hashable, int, Write]]) -> None:
        def aged(_: object) -> None:
            self._fresh_tasks[namespace] -= 1
            if not self._fresh_tasks[namespace]:
                del self._fresh_tasks[namespace]
            if namespace in self._queued:
                self._due.set()

        self._fresh_tasks[namespace] += 1
        task = self._cycle.tasks.start(self._send(namespace, batch))
        self._cycle.tasks.start(asyncio.wait([task], timeout=SLOW_TASK)).add_done_callback(aged)

    async def _send(self, namespace: str, batch: list[tuple[Hashable, int, Write]]) -> None:
        work, throttle = Work([write for _, _, write in batch], []), self._cycle.throttle

        def recheck(_: object) -> Work[list[Write]]:
            if not self._context.may_act:
                raise _Stopped
            return work

        for key, version, _ in batch:
            throttle.begin(namespace, (key, version))
        errors: list[ApiError | None]
        stopped = False
        try:
            task = throttle.route(WRITE_CLAIMS, namespace)
            failures = await self._context.dispatcher.do(task, work, recheck)
            errors = [failure.error if failure else None for failure in failures]
        except TaskFailed as failed:
            errors = [ApiError(400, str(failed))] * len(batch)
        except _Stopped:
            errors, stopped = [None] * len(batch), True
        for (key, version, write), error in zip(batch, errors, strict=True):
            refused = error and not (error.status == 409 if write.creates else error.outdated)
            if error and refused:
                throttle.failed(namespace, (key, version), error)
            throttle.end(namespace, (key, version), succeeded=not (error or stopped))
            if (refused or stopped) and self._sent.get(key) == version:
                del self._sent[key]
                self._failed(key, error)
