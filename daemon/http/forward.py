"""A standby passes requests on to the leader, since callers know only one URL."""

import asyncio
import base64
import io
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from podyard.daemon.http.access import ON_BEHALF_OF, RouteGroup
from podyard.daemon.http.replies import NotYet, Refused
from podyard.kube.reviews import UserInfo
from podyard.peers.replica import FROM, JOB_ID, LOOP, NOT_CONNECTED, VIA
from podyard.text import one_line

if TYPE_CHECKING:
    from podyard.daemon.http.certificates import Certificates

_FORWARDED = "Podyard-Forwarded"
_PASSED_ON = (
    *("Content-Type", "Accept", "Last-Event-ID", "User-Agent"),
    *("Authorization", "Podyard-Token", JOB_ID, FROM, VIA),
)
_PASSED_BACK = (
    *("Content-Type", "Cache-Control", "Retry-After", "WWW-Authenticate", JOB_ID, LOOP),
    *("Content-Security-Policy", "X-Content-Type-Options", "Content-Disposition"),
)


class Forwarder:
    """Forwards requests to the leader, and streams its replies back."""

    def __init__(self, token: str | None, certificates: "Certificates | None") -> None:
        self._token, self._certificates = token, certificates
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={_FORWARDED: "1"},
            timeout=aiohttp.ClientTimeout(connect=3),  # a wait for an outcome may be long
        )
        self._waiting: dict[asyncio.Timeout, str] = {}  # calls with no reply yet, and their leader

    def leader_is(self, leader: str | None) -> None:
        """Abort the calls that wait for any other leader.

        One that froze or lost power closes no connection.
        """
        for wait in [wait for wait, asked in self._waiting.items() if asked != leader]:
            del self._waiting[wait]
            wait.reschedule(0)

    async def close(self) -> None:
        """Close the connections to the leader."""
        await self._session.close()

    async def forward(
        self,
        request: web.Request,
        leader: str | None,
        group: RouteGroup,
        user: UserInfo | None = None,
        before_reply: Callable[[], Awaitable[None]] | None = None,
    ) -> web.StreamResponse:
        """Pass a request on.

        If its caller was checked here, show the leader our own credentials and never the caller's.
        With a `user`, the leader allows only what that user may do.
        """
        if leader is None or _FORWARDED in request.headers:
            raise NotYet("no supervisor is leading at the moment")
        body = await request.read()
        headers = {k: request.headers[k] for k in _PASSED_ON if k in request.headers}
        checked = group is not RouteGroup.SELF_GUARDED
        if checked:
            headers.pop("Authorization", None)
        if user:
            headers[ON_BEHALF_OF] = base64.b64encode(msgspec.json.encode(user)).decode()
            # A leader that does not know that header refuses this one, so it cannot serve the user
            # with our rights.
            headers["Sec-Fetch-Site"] = "cross-site"
        # The token is preferred, since not every serving certificate is fit to be a client's.
        by_token = group is RouteGroup.API and self._token is not None
        if by_token:
            headers["Authorization"] = f"Bearer {self._token}"
        tls = self._certificates and self._certificates.calling(identified=checked and not by_token)
        name = self._certificates.name_of(URL(leader).host or "") if self._certificates else None
        try:
            async with asyncio.timeout(None) as wait:
                self._waiting[wait] = leader
                try:
                    answer = await self._session.request(
                        request.method,
                        # As it came, or `..` could lead to a route that is guarded differently.
                        URL(leader.rstrip("/") + request.rel_url.raw_path_qs, encoded=True),
                        data=io.BytesIO(body) if body else None,
                        headers=headers,
                        ssl=tls or True,
                        server_hostname=name if leader.startswith("https:") else None,
                        allow_redirects=False,
                    )
                finally:
                    self._waiting.pop(wait, None)
        except (aiohttp.ClientError, OSError) as error:
            message = (
                f"cannot reach the leader at {one_line(leader)}: {one_line(error) or 'no answer'}"
            )
            # To a sender of jobs, 503 means that nothing was done.
            harmless = checked or isinstance(error, NOT_CONNECTED)
            raise NotYet(message) if harmless else Refused(502, message) from None
        async with answer:
            if before_reply:
                await before_reply()
            headers = {k: answer.headers[k] for k in _PASSED_BACK if k in answer.headers}
            reply = web.StreamResponse(status=answer.status, headers=headers)
            try:
                await reply.prepare(request)
                async for chunk in answer.content.iter_any():
                    await reply.write(chunk)
            except (aiohttp.ClientError, OSError):
                if request.transport:  # so that a cut reply does not pass for a whole one
                    request.transport.abort()
            return reply
