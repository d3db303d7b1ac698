"""Reads a request's body, whole and within its limit, before any route sees it."""

from urllib.parse import parse_qsl

from aiohttp import web

from podyard.daemon.http.access import RouteGroup
from podyard.daemon.http.replies import Refused
from podyard.errors import BadInput

_MIB = 4
_MOST_FIELDS = 100
_SCHEDULER_MIB = 64  # kube-scheduler may send whole nodes


async def receive(request: web.Request, group: RouteGroup) -> web.Request:
    """Read the body, and return a request whose `read` returns at once. May raise Refused."""
    if group is RouteGroup.SCHEDULER and request.content_type != "application/json":
        raise Refused(415, "the Content-Type must be application/json")
    mib = _SCHEDULER_MIB if group is RouteGroup.SCHEDULER else _MIB
    too_large = f"the body may be {mib} MiB at most"
    if (request.content_length or 0) > mib * 2**20:
        raise Refused(413, too_large)
    request = request.clone(client_max_size=mib * 2**20)
    try:
        await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise Refused(413, too_large) from None
    return request


async def form(request: web.Request) -> dict[str, str]:
    """Return the fields of a form that a browser has posted. Raises BadInput."""
    try:
        return dict(parse_qsl((await request.read()).decode(), max_num_fields=_MOST_FIELDS))
    except ValueError:
        raise BadInput("the body is not a URL-encoded form in UTF-8") from None
