"""Provides small helpers for asyncio."""

import asyncio
import concurrent.futures
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from podyard.logs import Log

log = Log(__name__)
T = TypeVar("T")

SLICE_SECONDS = 0.005  # of background work


async def in_thread(call: Callable[[], T]) -> T:
    """Run a call in a daemon thread, and return its result.

    Unlike with `asyncio.to_thread`, a call that never returns cannot keep the process alive.
    """
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def in_steps(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items for background work, and rest between its slices.

    A reply takes many rounds of the loop. Without the rests it would wait for a slice in each.
    """
    rest_at = time.monotonic() + SLICE_SECONDS
    for item in items:
        yield item
        if time.monotonic() > rest_at:
            await asyncio.sleep(SLICE_SECONDS)
            rest_at = time.monotonic() + SLICE_SECONDS


async def wait_for_event(event: asyncio.Event, timeout: float | None = None) -> None:
    """Wait until the event is set or the time is up, and clear it for the next round."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    event.clear()


def to_tick(period: float) -> float:
    """Return the seconds to the next multiple of `period`.

    Waking costs an idle process more than its chores do, and those that wait so wake together.
    """
    return period - time.monotonic() % period


async def until(condition: Callable[[], object], timeout: float) -> bool:
    """Poll until the condition holds or the time is up, and return whether it holds."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(0.02)
    return True


class Tasks:
    """Background tasks that are cancelled together. One that fails is logged and harms no other."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run a coroutine in the background."""
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    async def wait(self) -> None:
        """Wait until every task has ended, including those that start meanwhile."""
        while self._running:
            await asyncio.wait(self._running)

    def cancel(self) -> None:
        """Cancel every task, without waiting for it to end."""
        for task in self._running:
            task.cancel()

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            try:
                task.result()
            except Exception:
                log.exception("a background task failed")


class FairSlots:
    """A limit on concurrent work, of which no namespace may take more than a part."""

    def __init__(self, in_all: int, per_namespace: int) -> None:
        self._all, self._per_namespace = asyncio.Semaphore(in_all), per_namespace
        self._own = WeakValueDictionary[str, asyncio.Semaphore]()

    @asynccontextmanager
    async def one(self, namespace: str) -> AsyncIterator[None]:
        """Wait for the namespace's turn."""
        async with (
            self._own.setdefault(namespace, asyncio.Semaphore(self._per_namespace)),
            self._all,
        ):
            yield
