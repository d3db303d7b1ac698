"""What a browser gets before it is let in: the static files, the sign-in, and errors as pages."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from podyard.broker.connection import Broker, RedisDown
from podyard.daemon.console.cookies import TokenCookies
from podyard.daemon.console.frame import Frame
from podyard.daemon.console.rendering import HEADERS, render
from podyard.daemon.core.context import Component
from podyard.daemon.http import bodies, credentials
from podyard.daemon.http.access import RouteGroup, refuse_other_sites
from podyard.daemon.http.replies import Refused, errors_as_json
from podyard.tasks import to_tick

_STATIC = Path(__file__).parent / "static"
_OWN_PAGE = re.compile(r"([a-z][!-\[\]-~]*|\?[!-~]*)?")
_RETRY_SECONDS = 2
_KEY_SECONDS = 30.0


class Entrance(Component):
    """Serves the routes that need no credentials. A standby answers them itself."""

    def __init__(self, broker: Broker) -> None:
        self._broker, self._cookies = broker, TokenCookies()

    async def run(self) -> None:
        """Keep to the same key as the other supervisors, also after Redis has lost it."""
        while True:
            with suppress(RedisDown):
                await self._broker.run(self._cookies.agree_on_key)
            await asyncio.sleep(to_tick(_KEY_SECONDS))

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Give the guard the token of a sign-in, and give a browser its refusals as pages."""
        credentials.SIGNED_IN_WITH.set(self._cookies.kept(request))
        return await _errors_as_pages(request, handler)

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the routes of the static files, and of signing in and out."""
        return [
            web.get(r"/static/{file:[a-z][\w.]*}", self._static),
            web.post("/sign-in", self._sign_in),
            web.post("/sign-out", self._sign_out),
        ]

    async def _static(self, request: web.Request) -> web.FileResponse:
        file = _STATIC / request.match_info["file"]
        if file not in _STATIC.iterdir():
            raise Refused(404, "there is no such file")
        return web.FileResponse(file, headers=HEADERS | {"Cache-Control": "no-cache"})

    async def _sign_in(self, request: web.Request) -> web.Response:
        """Have the browser keep the token. The page that it goes on to finds out if it is good."""
        refuse_other_sites(request)
        form = await bodies.form(request)
        target = form.get("to", "")
        reply = _redirect(target if _OWN_PAGE.fullmatch(target) else "")
        self._cookies.keep(request, reply, form.get("token", ""))
        return reply

    async def _sign_out(self, request: web.Request) -> web.Response:
        refuse_other_sites(request)
        self._cookies.keep(request, reply := _redirect(""), "")
        return reply


async def _errors_as_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Give a browser a page in place of an error in JSON, and the sign-in in place of a 401."""
    is_ours = RouteGroup.of(request.path) in (RouteGroup.API, RouteGroup.OPEN)
    if not (is_ours and credentials.wants_page(request)):
        return await handler(request)
    error = await errors_as_json(request, handler)
    is_json = isinstance(error, web.Response) and error.content_type == "application/json"
    if not (isinstance(error, web.Response) and is_json and error.status >= 400):
        return error
    # Browsers send this header only by HTTPS or on loopback, where a token is safe to type.
    if error.status == 401 and "Sec-Fetch-Site" not in request.headers:
        return error
    frame, status = Frame(request), error.status
    frame.refresh = _RETRY_SECONDS if status in (429, 503) and request.method == "GET" else 0
    challenge = error.headers.get("WWW-Authenticate", "")
    values = {
        "page": frame,
        "status": status,
        "problem": msgspec.json.decode(error.text or "").get("error", ""),
        "tried": bool(credentials.token(request)),
        "to": request.rel_url.raw_path_qs.removeprefix("/"),
    }
    takes_token = challenge.startswith("Basic")
    reply = await render("sign_in.html" if takes_token else "error.html", lambda: values)
    reply.set_status(status)
    if challenge:  # not Basic, for which the browser would show its own dialog
        reply.headers["WWW-Authenticate"] = 'Bearer realm="podyard"'
    return reply


def _redirect(page: str) -> web.Response:
    return web.Response(status=303, headers=HEADERS | {"Location": f"./{page}"})
