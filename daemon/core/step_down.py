"""Has a supervisor that cannot watch the cluster leave the lead to a standby that can.

With no such standby it goes on leading, since it can still pause, answer and say what is wrong.
"""

import asyncio
import time
from contextlib import suppress

from podyard.broker.connection import Broker, RedisDown
from podyard.daemon.core.context import Component, DaemonContext
from podyard.tasks import to_tick

_KEY = "standby"
_EVERY_SECONDS, _EXPIRES_AFTER_SECONDS = 5.0, 12
_PATIENCE = 30.0  # for a watch to recover, since a change of leader resets the pending pods


class StepDown(Component):
    """Announces a standby whose watches work, and looks for one while ours do not."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context

    async def run(self) -> None:
        """Keep `leadership.gives_way` up to date."""
        context, leadership = self._context, self._context.leadership
        await context.until_synced()
        sound_at = time.monotonic()
        while True:
            has_successor = False
            with suppress(RedisDown):
                if not context.watch_problems:
                    sound_at = time.monotonic()
                    if leadership.leader_alive:
                        await context.broker.run(_announce)
                elif time.monotonic() > sound_at + _PATIENCE:
                    has_successor = await context.broker.run(_is_announced)
            leadership.gives_way = has_successor
            await asyncio.sleep(to_tick(_EVERY_SECONDS))


def _announce(broker: Broker) -> None:
    broker.client.set(broker.key(_KEY), 1, ex=_EXPIRES_AFTER_SECONDS)


def _is_announced(broker: Broker) -> bool:
    return bool(broker.client.exists(broker.key(_KEY)))
