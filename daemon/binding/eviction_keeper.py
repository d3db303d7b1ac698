"""Carries the moves and the bars on eviction from one leader to the next, through Redis."""

import asyncio
import time

from podyard.broker.connection import RedisDown
from podyard.daemon.core.context import Component, DaemonContext
from podyard.history import evictions
from podyard.history.evictions import Evictions
from podyard.tasks import to_tick

_RETRY_SECONDS, _SAVE_SECONDS = 0.5, 1.0


class EvictionKeeper(Component):
    """Restores what is known of evictions as a term begins, and saves each change to it."""

    def __init__(self, context: DaemonContext) -> None:
        self.restored = asyncio.Event()
        self._broker, self._scheduler = context.broker, context.scheduler
        self._saved = Evictions([], [])
        self._saving = asyncio.Lock()

    async def lead(self) -> None:
        """Write nothing before the stored lists have been read, or they would be lost."""
        try:
            while not self.restored.is_set():
                try:
                    self._saved = await self._broker.run(evictions.read)
                except RedisDown:
                    await asyncio.sleep(_RETRY_SECONDS)
                else:
                    self._scheduler.restore_preemptors(self._saved.preemptors)
                    self._scheduler.restore_moves(self._saved.moves, time.time())
                    self.restored.set()
            while True:
                await asyncio.sleep(to_tick(_SAVE_SECONDS))
                await self.save()
        finally:
            self.restored.clear()

    async def save(self) -> None:
        """Return once Redis has the lists as they are now."""
        await self.restored.wait()
        view = self._scheduler.view
        async with self._saving:
            while (latest := Evictions(view.moves, view.preemptors)) != self._saved:
                try:
                    await self._broker.run(evictions.write, latest)
                    self._saved = latest
                except RedisDown:
                    await asyncio.sleep(_RETRY_SECONDS)
