"""Carries past use from one leader to the next, through Redis."""

import asyncio
import time
from contextlib import suppress

from podyard.broker.connection import RedisDown
from podyard.daemon.core.context import Component, DaemonContext
from podyard.history import past_use
from podyard.tasks import to_tick

_RETRY_SECONDS, _SAVE_SECONDS = 0.5, 10.0


class PastUseKeeper(Component):
    """Restores past use as a term begins, and saves each new sample of it."""

    def __init__(self, context: DaemonContext) -> None:
        self._broker, self._scheduler = context.broker, context.scheduler

    async def run(self) -> None:
        """Read the record while the informers fill, so that the first decisions go by it."""
        await self._restore()

    async def lead(self) -> None:
        """Write nothing before the stored record has been read, or it would be lost."""
        await self._restore()
        saved_at = None
        while True:
            record = self._scheduler.view.past_use()
            if record.at != saved_at:
                with suppress(RedisDown):
                    await self._broker.run(past_use.write, record)
                    saved_at = record.at
            await asyncio.sleep(to_tick(_SAVE_SECONDS))

    async def _restore(self) -> None:
        while True:
            with suppress(RedisDown):
                if record := await self._broker.run(past_use.read):
                    self._scheduler.restore_past_use(record, time.time())
                return
            await asyncio.sleep(_RETRY_SECONDS)
