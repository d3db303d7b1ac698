"""Waits that end, with an error if need be."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from benchmarks.processes import Pids, cpu_seconds
from podyard.errors import PodyardError

PATIENCE_SECONDS = 60.0
POLL_SECONDS = 0.05


class Failed(PodyardError):
    exit_status = 1


async def until_seen(
    times: list[float], count: int, what: str, check: Callable[[], object]
) -> None:
    """Until an observer has seen so many. `check` raises if there is no point in waiting."""
    began = time.monotonic()
    while len(times) < count:
        check()
        if time.monotonic() - max([began, *times[-1:]]) > PATIENCE_SECONDS:
            raise Failed(f"{what} stopped at {len(times)} of {count}")
        await asyncio.sleep(POLL_SECONDS)


async def until_calm(pids: Pids, seconds: float = 0.5, cores: float = 0.15) -> None:
    """Until these processes have together used next to no CPU, or under `cores`, for so long."""
    deadline = time.monotonic() + 5 * PATIENCE_SECONDS
    while True:
        before = cpu_seconds(pids)
        await asyncio.sleep(seconds)
        used = cpu_seconds(pids, before)
        if sum(used.values()) < cores * seconds:
            return
        if time.monotonic() > deadline:
            raise Failed(f"{max(used, key=used.get)} does not come to rest")


async def paced(count: int, per_second: float) -> AsyncIterator[int]:
    """The numbers up to `count`, each at its time. After a delay it catches up."""
    began = time.monotonic()
    for number in range(count):
        await asyncio.sleep(began + number / per_second - time.monotonic())
        yield number
