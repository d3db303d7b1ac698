"""Listens for HTTP or HTTPS, with time limits on clients and with TLS files that may change."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Middleware

from podyard.daemon.http import clients
from podyard.daemon.http.replies import errors_as_json
from podyard.errors import BadInput, Unreachable
from podyard.settings.schema import Settings, TlsSettings
from podyard.tasks import Tasks

if TYPE_CHECKING:
    from podyard.daemon.http.certificates import Certificates

_BACKLOG = 2048
_LONGEST_HEADER = 32 * 2**10  # an OIDC token lists every group of its user


class Listener:
    """Takes its port when it is built, so that a clash stops the start before anything runs."""

    def __init__(self, settings: Settings, certificates: "Certificates | None") -> None:
        self._certificates = certificates
        self.clients = clients.Clients(certificates)
        try:
            self.socket = _listen(*settings.listen_address)
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
            # A port comes free, and an address or a name comes up late in a boot.
            kind = BadInput if isinstance(error, PermissionError) else Unreachable
            raise kind(f"cannot listen on {settings.listen}: {cause}") from None

    @asynccontextmanager
    async def serving(
        self,
        routes: Iterable[web.RouteDef],
        *guards: Middleware,
        on_prepare: Callable[[web.Request, web.StreamResponse], Awaitable[None]] | None = None,
        **options: Any,
    ) -> AsyncIterator[None]:
        """Serve the routes for as long as the context is entered. `options` are aiohttp's."""
        middlewares = [self.clients.middleware, errors_as_json, *guards]
        app = web.Application(middlewares=middlewares, **options)
        app.add_routes(routes)
        if on_prepare:
            app.on_response_prepare.append(on_prepare)
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        runner = web.AppRunner(
            app,
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=0.2,
            max_field_size=_LONGEST_HEADER,
        )
        await runner.setup()
        assert runner.server
        listener = await asyncio.get_running_loop().create_server(
            self.clients.timed(runner.server),
            sock=self.socket,
            backlog=_BACKLOG,
            ssl=self._certificates.serving if self._certificates else None,
            ssl_handshake_timeout=clients.SEND_SECONDS if self._certificates else None,
        )
        background = Tasks()
        background.start(self.clients.cut_off_the_slow())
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
