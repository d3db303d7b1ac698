"""The first steps of `podyard run`, `podyard worker` and `podyard planner`."""

import asyncio
import logging
import os
import resource
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import NoReturn

from podyard import __version__, logs
from podyard.daemon.core import timed_loop
from podyard.kube import access
from podyard.kube.api import Api
from podyard.settings.schema import Settings
from podyard.text import without_secrets
from podyard.workers.tasks import stage

log = logs.Log(__name__)


@asynccontextmanager
async def connect(
    settings: Settings, needs: Iterable[access.Permission]
) -> AsyncIterator[tuple[Api, str]]:
    """Set up logging, check our permissions, and yield the API with its cluster's identity."""
    logs.configure(
        settings.log.level,
        settings.log.format,
        settings.log.dir and settings.log.dir / "podyard.log",
    )
    async with Api.of(settings) as api:
        log.info(
            "starting",
            context=api.credentials.context,
            server=without_secrets(api.credentials.server),
            scheduler=settings.scheduler_name,
            version=__version__,
            dry_run=settings.dry_run,
        )
        await access.require(api, needs)
        await stage.require(settings, api)
        yield api, await access.cluster_id(api)


def run_until_signalled(main: Callable[[], Awaitable[None]]) -> NoReturn:
    """Run `main` and exit. The first SIGTERM or SIGINT cancels it, so that it can clean up."""
    # Each caller that waits for a pod holds a socket, and the usual soft limit is 1,024.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))

    async def run() -> None:
        task = asyncio.ensure_future(main())

        def stop() -> None:
            if not task.cancelling():
                log.info("stopping")
                task.cancel()

        for each in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(each, stop)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    with asyncio.Runner(loop_factory=timed_loop.new_event_loop) as runner:
        runner.run(run())
    logging.shutdown()
    os._exit(0)  # a usual exit would wait for threads that are blocked on a hung Redis
