"""The HTTP server. Health and metrics are open; the rest is guarded, and left to the leader."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Middleware

from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http.access import Access
from podyard.daemon.http.forward import Forwarder
from podyard.daemon.http.guard import Guard
from podyard.daemon.http.listener import Listener, load_certificates
from podyard.daemon.http.reviewer import POLL_SECONDS, Reviewer
from podyard.kube.api import Api
from podyard.logs import Log
from podyard.settings.schema import Settings
from podyard.tasks import Tasks, to_tick

log = Log(__name__)


class Server:
    """Serves the routes.

    It takes its port when it is built, so that a clash stops the start before anything runs.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._certificates = load_certificates(settings.tls)
        self._access = Access(settings, self._certificates)
        self._listener = Listener(settings, self._certificates)

    def address(self, api_server: str) -> str:
        """Return the URL by which a standby can reach us."""
        if self._settings.advertise:
            return self._settings.advertise
        host, port = self._listener.socket.getsockname()[:2]
        if host in ("0.0.0.0", "::"):
            host = _own_address_towards(api_server, ipv6=host == "::")
        scheme = "https" if self._certificates else "http"
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

    @asynccontextmanager
    async def serving(
        self,
        context: DaemonContext,
        routes: Iterable[web.RouteDef],
        api: Api | None = None,
        *around: Middleware,
    ) -> AsyncIterator[None]:
        """Serve the routes, for as long as the context is entered.

        Given `api`, callers may present Kubernetes credentials, which it reviews. What is
        `around` the guard sees its refusals too.
        """
        forwarder = Forwarder(self._access.token, self._certificates)
        context.leadership.on_change(lambda: forwarder.leader_is(context.leadership.leader_address))
        reviewer = Reviewer(api) if api and self._settings.access.kubernetes else None
        guard = Guard(context, self._access, self._listener.clients, forwarder, reviewer)
        background = Tasks()
        try:
            if reviewer:
                await self._refresh(reviewer)
                background.start(self._keep_refreshing(reviewer))
            async with self._listener.serving(
                routes, *around, guard.middleware, on_prepare=guard.forbid_streaming
            ):
                log.info("listening", address=self.address(context.api.credentials.server))
                if not (reviewer and reviewer.permitted):
                    self._access.warn_if_closed()
                yield
        finally:
            background.cancel()
            await forwarder.close()
            await background.wait()

    async def _refresh(self, reviewer: Reviewer) -> None:
        await reviewer.refresh()
        if self._certificates:
            await self._certificates.trust_cluster(reviewer.authorities)

    async def _keep_refreshing(self, reviewer: Reviewer) -> None:
        while True:
            await asyncio.sleep(to_tick(POLL_SECONDS))
            await self._refresh(reviewer)


def _own_address_towards(url: str, ipv6: bool) -> str:
    """Return our address on the route to the URL's host, in a family that we listen on."""
    for family in (socket.AF_INET, socket.AF_INET6) if ipv6 else (socket.AF_INET,):
        # Connecting a datagram socket sends nothing; it only has the kernel choose a route.
        with socket.socket(family, socket.SOCK_DGRAM) as probe, suppress(OSError):
            probe.connect((urlsplit(url).hostname, 443))
            return str(probe.getsockname()[0])
    return socket.gethostname()
