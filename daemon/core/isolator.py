"""Sends writes in shared batches, and apart for namespaces whose writes hang or fail."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from podyard.tasks import Tasks, wait_for_event

T = TypeVar("T", bound=Hashable)

_MAX_WAITING = 50_000  # in one namespace; past this the oldest are dropped


@dataclass
class _Isolated(Generic[T]):
    items: dict[T, None] = field(default_factory=dict)  # in order
    slow_batches: int = 0  # shared ones that it is part of, and that have not ended
    failed: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Isolator(Generic[T]):
    """Keeps one namespace's slow or failing writes from delaying those of the rest."""

    def __init__(
        self,
        write: Callable[[list[T], bool], Awaitable[list[T]]],
        namespace_of: Callable[[T], str],
        batch: int = 64,
        patience: float = 2.0,
    ) -> None:
        """Wrap `write`, which is told whether the items are isolated and returns those to retry.

        `patience` is how long a shared batch is waited for, and also the backoff after a failure.
        """
        self.tasks = Tasks()
        self._write, self._namespace_of = write, namespace_of
        self._batch, self._patience = batch, patience
        self._isolated: dict[str, _Isolated[T]] = {}

    def divert(self, item: T) -> bool:
        """Take the item if its namespace is isolated, and return whether it was taken."""
        backlog = self._isolated.get(self._namespace_of(item))
        if backlog:
            self._add(backlog, item)
        return backlog is not None

    async def send(self, items: Iterable[T]) -> None:
        """Write the items, and return once that is done or has proved slow.

        Which namespace makes a batch slow is not known, so all of its namespaces are isolated.
        Those that are well go on at their own pace, and rejoin when the batch has ended.
        """
        shared = [item for item in items if not self.divert(item)]
        if not shared:
            return
        writing = self.tasks.start(self._write_shared(shared))
        if (await asyncio.wait([writing], timeout=self._patience))[0]:
            return
        backlogs = [self._isolate(name) for name in set(map(self._namespace_of, shared))]
        for backlog in backlogs:
            backlog.slow_batches += 1

        def ended(_: object) -> None:
            for backlog in backlogs:
                backlog.slow_batches -= 1
                backlog.changed.set()

        writing.add_done_callback(ended)

    def cancel(self) -> None:
        """Drop all that is not yet written."""
        self.tasks.cancel()
        self._isolated.clear()

    async def _write_shared(self, items: list[T]) -> None:
        self._try_again(await self._write(items, False))

    def _try_again(self, items: list[T]) -> None:
        for item in items:
            backlog = self._isolate(self._namespace_of(item))
            backlog.failed = True
            self._add(backlog, item)

    def _add(self, backlog: _Isolated[T], item: T) -> None:
        backlog.items[item] = None
        backlog.changed.set()
        if len(backlog.items) > _MAX_WAITING:
            del backlog.items[next(iter(backlog.items))]

    def _isolate(self, namespace: str) -> _Isolated[T]:
        if namespace not in self._isolated:
            backlog = self._isolated[namespace] = _Isolated()
            self.tasks.start(self._drain(namespace, backlog))
        return self._isolated[namespace]

    async def _drain(self, namespace: str, backlog: _Isolated[T]) -> None:
        try:
            while backlog.items or backlog.slow_batches:
                if backlog.failed:
                    backlog.failed = False
                    await asyncio.sleep(self._patience)
                if batch := list(itertools.islice(backlog.items, self._batch)):
                    for item in batch:
                        del backlog.items[item]
                    self._try_again(await self._write(batch, True))
                else:
                    await wait_for_event(backlog.changed)
        finally:
            if self._isolated.get(namespace) is backlog:
                del self._isolated[namespace]
