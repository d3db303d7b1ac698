"""`podyard run`: it starts the components, lets them lead when we do, and stops them in order."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from podyard.backoff import backoff
from podyard.broker.connection import Broker, mark_as_ours
from podyard.daemon import components
from podyard.daemon.controllers.delegation import parts as delegation
from podyard.daemon.core import permissions, startup, systemd
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.private_redis import private_redis, socket_url
from podyard.daemon.http.server import Server
from podyard.daemon.leader.election import Election
from podyard.daemon.leader.leadership import Leadership, LeaseHandover, NoElection
from podyard.errors import PodyardError
from podyard.kube.api import Api
from podyard.logs import Log
from podyard.settings.schema import Settings
from podyard.settings.sources import Sources
from podyard.tasks import Tasks
from podyard.text import counted
from podyard.workers.entry import SpawnedWorker
from podyard.workers.pool import Pool

log = Log(__name__)

# With the binder's 2.5 s and the private Redis's 1 s, a stop takes under 10 s whatever hangs.
_RELEASE_SECONDS, _FINISH_SECONDS, _WORKERS_SECONDS = 1.0, 2.0, 2.5


async def supervise(settings: Settings, sources: Sources, spawned: list[SpawnedWorker]) -> None:
    """Run the daemon until this is cancelled."""
    server = Server(settings)
    async with AsyncExitStack() as stack:
        needs = permissions.of_supervisor(settings)
        api, cluster = await stack.enter_async_context(startup.connect(settings, needs))
        await delegation.require_permissions(api, settings)
        redis_url = settings.redis or socket_url(settings.state_folder)
        broker = Broker(redis_url, settings.queue_prefix, cluster)
        if not settings.redis:
            await stack.enter_async_context(private_redis(settings.state_folder, broker))
        await broker.run(mark_as_ours)
        log.info("using Redis", url=broker.address)

        pool = Pool(settings, broker, redis_url, api, spawned)
        pool.start()
        stack.push_async_callback(pool.stop, _WORKERS_SECONDS)

        led_before = await broker.run(_has_had_a_leader)
        context = DaemonContext(
            settings, api, broker, _leadership(settings, api, server, led_before)
        )
        parts = components.build(context, pool, sources)
        routes = [route for part in parts.all for route in part.routes()]
        serving = server.serving(context, routes, api, parts.entrance.middleware)
        await stack.enter_async_context(serving)
        await _Supervisor(context, parts).run()


def _has_had_a_leader(broker: Broker) -> bool:
    return bool(broker.client.exists(broker.key("settings")))


def _leadership(settings: Settings, api: Api, server: Server, led_before: bool) -> Leadership:
    if settings.lease.enabled and not settings.dry_run:
        return Election(settings, api, server.address(api.credentials.server), led_before)
    return NoElection(settings.state_folder, LeaseHandover(clean=settings.dry_run))


async def _keep_leading(part: Component) -> None:
    """Start a part again if it trips over some object, which would end a new process as well."""
    failures = 0
    while True:
        try:
            return await part.lead()
        except PodyardError:
            raise
        except Exception:
            log.exception("a part of the supervisor failed", part=type(part).__name__)
            failures += 1
            await asyncio.sleep(backoff(failures, 0.5, 30.0))


class _Supervisor:
    def __init__(self, context: DaemonContext, parts: components.Components) -> None:
        self._context, self._parts = context, parts
        self._always, self._while_leading = Tasks(), Tasks()
        self._fault: asyncio.Future[None] = asyncio.Future()

    async def run(self) -> None:
        for informer in self._context.informers.values():
            self._start(self._always, informer.run)
        for part in self._parts.all:
            self._start(self._always, part.run)
        self._start(self._always, self._lead_when_elected)
        self._start(self._always, lambda: systemd.report_to_systemd(self._status))
        try:
            await self._fault
        finally:
            self._context.stopping = True
            if self._context.leadership.leading:
                await self._hand_over()
            self._always.cancel()
            await self._always.wait()

    def _status(self) -> tuple[bool, str]:
        context = self._context
        problems = context.unready
        if not (context.leadership.leading or context.leadership.leader_alive):
            problems = problems or ["waiting for the last leader to renew the Lease or lose it"]
        elif not context.settings.threadiness and context.leadership.valid:
            problems = context.problems  # the units of its workers may be waiting for this one
        if problems:
            return False, f"Not ready: {'; '.join(problems)}"
        role = "Leading" if context.leadership.leading else "Standing by"
        pods, workers = len(context.scheduler.view.pending), context.dispatcher.workers
        paused = ", paused" if context.leadership.paused else ""
        return True, f"{role}{paused}: {counted(pods, 'pod')} pending, {counted(workers, 'worker')}"

    def _start(self, tasks: Tasks, work: Callable[[], Awaitable[None]]) -> None:
        async def watched() -> None:
            try:
                await work()
            except Exception as error:  # better to be restarted than to go on with a part missing
                if not self._fault.done():
                    self._fault.set_exception(error)

        tasks.start(watched())

    async def _lead_when_elected(self) -> None:
        context = self._context
        await context.until_synced()
        while not context.stopping:
            await context.leadership.acquire()
            log.info("leading", clean_handover=context.leadership.handover.clean)
            for part in self._parts.all:
                # The cycle forgets its Bindings as it ends, which only a new term makes safe.
                once = part is self._parts.cycle
                lead = part.lead if once else functools.partial(_keep_leading, part)
                self._start(self._while_leading, lead)
            await context.leadership.hold()
            if not context.stopping:
                log.warning("no longer leading")
            await self._stop_leading()

    async def _stop_leading(self) -> None:
        self._context.fenced = False
        self._while_leading.cancel()
        await self._while_leading.wait()

    async def _hand_over(self) -> None:
        context = self._context
        settled = await self._parts.binder.settle("stopping")
        inherited = context.leadership.handover
        # If we never began to decide, the next leader must do what we were about to.
        handover = (
            LeaseHandover(settled, max(context.pods.newest, inherited.seen))
            if context.fenced
            else inherited
        )
        await self._stop_leading()
        with suppress(TimeoutError):
            await asyncio.wait_for(context.leadership.release(handover), _RELEASE_SECONDS)
        context.dispatcher.draining = True
        with suppress(TimeoutError):
            finishing = asyncio.gather(*(part.finish() for part in self._parts.all))
            await asyncio.wait_for(finishing, _FINISH_SECONDS)
