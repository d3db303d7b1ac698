"""Tracks the open connections, and cuts off a client that is slow to send or to read.

The clock runs only while it is the client's turn, so a route may take as long as it likes.
"""

import asyncio
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from aiohttp import web
from aiohttp.typedefs import Handler

from podyard.daemon.http.replies import NotYet
from podyard.tasks import to_tick

if TYPE_CHECKING:
    from podyard.daemon.http.certificates import Certificates

SEND_SECONDS = 10.0  # for a handshake, and the most that a request may fall behind _SLOWEST
# To take a reply and begin the next request. kube-scheduler drops an idle connection after 90 s,
# and must be the one to do so: it does not repeat a POST that crossed with our closing.
IDLE_SECONDS = 120.0
_SLOWEST = 16 * 2**10  # bytes a second


class Clients:
    """Enforces the time limits of all open connections."""

    def __init__(self, certificates: "Certificates | None") -> None:
        self._certificates = certificates
        self._open: set[_Client] = set()

    def timed(self, http: Callable[[], asyncio.Protocol]) -> Callable[[], asyncio.Protocol]:
        """Return a protocol factory that puts a time limit on the connections of `http`."""
        return lambda: _Client(http(), self._open)

    async def cut_off_the_slow(self) -> None:
        """Keep closing connections that are out of time, or whose client CA was removed."""
        # Counting ticks, not reading the clock, so that a stall of ours is not held against them.
        tick = SEND_SECONDS / 20
        while True:
            await asyncio.sleep(to_tick(tick))
            for client in list(self._open):
                if client.out_of_time(tick):
                    client.transport.abort()
                elif client.idle and self._outdated(client):
                    client.transport.close()

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Tell the connection when a request begins and ends."""
        if request.transport is None:
            raise asyncio.CancelledError  # as aiohttp does to any handler whose caller has gone
        client = cast(_Client, request.transport.get_protocol())
        client.begin(request)
        try:
            reply = await handler(request)
        finally:
            client.end()
        if not request.content.is_eof() or self._outdated(client):
            reply.force_close()
        return reply

    def require_current(self, request: web.Request) -> None:
        """Raise NotYet if the caller's certificate has to be verified again."""
        link = request.get_extra_info("ssl_object")
        if link and self._certificates and self._certificates.outdated(link):
            raise NotYet("the client CAs have changed: connect again")

    def _outdated(self, client: "_Client") -> bool:
        if self._certificates is None or client.transport.is_closing():
            return False
        return self._certificates.outdated(client.transport.get_extra_info("ssl_object"))


class _Client(asyncio.Protocol):
    """Stands between a connection and aiohttp, and keeps the time that the client has left."""

    transport: asyncio.Transport

    def __init__(self, http: asyncio.Protocol, others: set["_Client"]) -> None:
        self._http, self._open = http, others
        self._request: web.Request | None = None
        self._to_send, self._to_read = IDLE_SECONDS, math.inf
        self.idle = True

    def begin(self, request: web.Request) -> None:
        self._request, self.idle = request, False
        self._to_send = min(self._to_send, SEND_SECONDS)

    def end(self) -> None:
        self._request, self.idle = None, True
        self._to_send = IDLE_SECONDS

    def out_of_time(self, passed: float) -> bool:
        if not (self._request is not None and self._request.content.is_eof()):
            self._to_send -= passed
        self._to_read -= passed
        return min(self._to_send, self._to_read) < 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._open.add(self)
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        earned = SEND_SECONDS if self.idle else self._to_send + len(data) / _SLOWEST
        self._to_send, self.idle = min(earned, SEND_SECONDS), False
        self._http.data_received(data)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._to_read = IDLE_SECONDS
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._to_read = math.inf
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._open.discard(self)
        self._http.connection_lost(exc)
