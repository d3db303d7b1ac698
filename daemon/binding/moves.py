"""Carries the moves of defragmentation from one leader to the next, through Redis."""

import asyncio
import time

from podyard.broker.connection import RedisDown
from podyard.daemon.core.context import Component, DaemonContext
from podyard.history import moves
from podyard.scheduler.values.move import Move
from podyard.tasks import to_tick

_RETRY_SECONDS, _SAVE_SECONDS = 0.5, 1.0


class MoveKeeper(Component):
    """Restores the moves as a term begins, and saves each change to them."""

    def __init__(self, context: DaemonContext) -> None:
        self.restored = asyncio.Event()
        self._broker, self._scheduler = context.broker, context.scheduler
        self._saved: list[Move] = []
        self._saving = asyncio.Lock()

    async def lead(self) -> None:
        """Write nothing before the stored moves have been read, or they would be lost."""
        try:
            while not self.restored.is_set():
                try:
                    self._saved = await self._broker.run(moves.read)
                except RedisDown:
                    await asyncio.sleep(_RETRY_SECONDS)
                else:
                    self._scheduler.restore_moves(self._saved, time.time())
                    self.restored.set()
            while True:
                await asyncio.sleep(to_tick(_SAVE_SECONDS))
                await self.save()
        finally:
            self.restored.clear()

    async def save(self) -> None:
        """Return once Redis has the moves as they are now."""
        await self.restored.wait()
        async with self._saving:
            while (latest := self._scheduler.view.moves) != self._saved:
                try:
                    await self._broker.run(moves.write, latest)
                    self._saved = latest
                except RedisDown:
                    await asyncio.sleep(_RETRY_SECONDS)
