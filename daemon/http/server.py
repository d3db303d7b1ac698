"""The HTTP server. Health and metrics are open; the rest is guarded, and left to the leader."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http import bodies, clients
from podyard.daemon.http.access import Access, RouteGroup
from podyard.daemon.http.forward import Forwarder
from podyard.daemon.http.replies import Deferred, NotYet, errors_as_json
from podyard.daemon.http.rights import PRINCIPAL, Principal
from podyard.errors import BadInput, Unreachable
from podyard.logs import Log
from podyard.settings.schema import Settings, TlsSettings
from podyard.tasks import Tasks

if TYPE_CHECKING:
    from podyard.daemon.http.certificates import Certificates

log = Log(__name__)

_BACKLOG = 2048


class Server:
    """Serves the routes.

    It takes its port when it is built, so that a clash stops the start before anything runs.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._certificates = load_certificates(settings.tls)
        self._access = Access(settings, self._certificates)
        self._clients = clients.Clients(self._certificates)
        try:
            self._socket = _listen(*settings.listen_address)
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
            # A port comes free, and an address or a name comes up late in a boot.
            kind = BadInput if isinstance(error, PermissionError) else Unreachable
            raise kind(f"cannot listen on {settings.listen}: {cause}") from None

    def address(self, api_server: str) -> str:
        """Return the URL by which a standby can reach us."""
        if self._settings.advertise:
            return self._settings.advertise
        host, port = self._socket.getsockname()[:2]
        if host in ("0.0.0.0", "::"):
            host = _own_address_towards(api_server, ipv6=host == "::")
        scheme = "https" if self._certificates else "http"
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

    @asynccontextmanager
    async def serving(
        self, context: DaemonContext, routes: Iterable[web.RouteDef]
    ) -> AsyncIterator[None]:
        """Serve the routes, each behind its guard, for as long as the context is entered."""
        forwarder = Forwarder(self._access.token, self._certificates)
        context.leadership.on_change(lambda: forwarder.leader_is(context.leadership.leader_address))

        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            group = RouteGroup.of(request.path)
            if request.path == "/readyz" and not (context.leadership.leading or context.problems):
                # A standby can serve only what its leader can, by the way that API calls take.
                return await forwarder.forward(
                    request, context.leadership.leader_address, RouteGroup.API
                )
            if group is RouteGroup.OPEN or request.match_info.http_exception:
                return await handler(request)
            if group is not RouteGroup.SELF_GUARDED:
                self._clients.require_current(request)
                self._access.check(request, group)
            request = await bodies.receive(request, group)
            if context.stopping:
                raise NotYet("this supervisor is stopping")
            if not context.leadership.leading:
                return await forwarder.forward(request, context.leadership.leader_address, group)
            PRINCIPAL.set(Principal("an operator"))
            reply = await handler(request)
            return await reply.render(reply.value) if isinstance(reply, Deferred) else reply

        app = web.Application(middlewares=[self._clients.middleware, errors_as_json, guard])
        app.add_routes(routes)
        try:
            async with self._listening(app):
                log.info("listening", address=self.address(context.api.credentials.server))
                self._access.warn_if_closed()
                yield
        finally:
            await forwarder.close()

    @asynccontextmanager
    async def _listening(self, app: web.Application) -> AsyncIterator[None]:
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.2
        )
        await runner.setup()
        assert runner.server
        listener = await asyncio.get_running_loop().create_server(
            self._clients.timed(runner.server),
            sock=self._socket,
            backlog=_BACKLOG,
            ssl=self._certificates.serving if self._certificates else None,
            ssl_handshake_timeout=clients.SEND_SECONDS if self._certificates else None,
        )
        background = Tasks()
        background.start(self._clients.cut_off_the_slow())
        if self._certificates:
            background.start(self._certificates.follow())
        try:
            yield
        finally:
            listener.close()
            background.cancel()
            await runner.cleanup()
            await background.wait()


def load_certificates(tls: TlsSettings) -> "Certificates | None":
    """Return the TLS files, or None if TLS is off. Raises BadInput."""
    if not (tls.cert_file and tls.key_file):
        return None
    from podyard.daemon.http.certificates import Certificates  # it is slow to import

    return Certificates(tls.cert_file, tls.key_file, tls.client_ca_file)


def _listen(host: str, port: int) -> socket.socket:
    """Return a listening socket. For `::` it takes both address families, or the one there is."""
    if host == "::" and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"
    ipv6 = ":" in host
    family = socket.AF_INET6 if ipv6 else socket.AF_INET
    both = ipv6 and socket.has_dualstack_ipv6()
    return socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Return False for a malformed request's log record.

    Its traceback would quote the bad line, token and all.
    """
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


def _own_address_towards(url: str, ipv6: bool) -> str:
    """Return our address on the route to the URL's host, in a family that we listen on."""
    for family in (socket.AF_INET, socket.AF_INET6) if ipv6 else (socket.AF_INET,):
        # Connecting a datagram socket sends nothing; it only has the kernel choose a route.
        with socket.socket(family, socket.SOCK_DGRAM) as probe, suppress(OSError):
            probe.connect((urlsplit(url).hostname, 443))
            return str(probe.getsockname()[0])
    return socket.gethostname()
