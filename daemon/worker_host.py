"""`podyard worker` runs worker processes for a supervisor on another machine."""

import asyncio
from contextlib import suppress

from podyard.broker.connection import Broker, RedisDown, check_identity
from podyard.daemon.core import permissions, startup, systemd
from podyard.daemon.core.reloading import Reloader
from podyard.errors import BadInput
from podyard.logs import Log
from podyard.settings.schema import Settings
from podyard.settings.sources import Sources
from podyard.tasks import Tasks
from podyard.text import counted
from podyard.workers.entry import SpawnedWorker
from podyard.workers.pool import Pool

log = Log(__name__)

_STOP_SECONDS = 8.0
_CHECK_SECONDS = 2.0


async def run_workers(settings: Settings, sources: Sources, spawned: list[SpawnedWorker]) -> None:
    """Run the workers until cancelled, or until the Redis turns out to be someone else's."""
    if not settings.redis:
        raise BadInput("a worker needs the supervisor's Redis: give --redis URL")
    if not settings.threadiness:
        raise BadInput("threadiness is 0, so there would be no workers")
    async with startup.connect(settings, permissions.WORKER) as (_, cluster):
        broker = Broker(settings.redis, settings.queue_prefix, cluster)
    if not await broker.run(check_identity):
        log.info("waiting for a supervisor", redis=broker.address)
    pool = Pool(settings, broker, settings.redis, spawned=spawned)
    pool.start()
    chores = Tasks()
    chores.start(Reloader(sources, pool).run())
    chores.start(
        systemd.report_to_systemd(lambda: (True, counted(pool.settings.threadiness, "worker")))
    )
    try:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            with suppress(RedisDown):
                await broker.run(check_identity)
    finally:
        chores.cancel()
        await pool.stop(_STOP_SECONDS)
