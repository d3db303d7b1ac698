"""Reads a request's query parameters. An error names the parameter that is wrong."""

import re

from aiohttp import web

from podyard.errors import BadInput
from podyard.model.timeout import parse_timeout
from podyard.text import suggest

_LONGEST_WAIT = 7 * 24 * 3600


def only(request: web.Request, *known: str) -> None:
    """Raise BadInput if a parameter is unknown or is given twice."""
    for key in request.query:
        if key not in known:
            raise BadInput(f"unknown parameter {key[:40]!r}{suggest(key[:40], known)}")
        if len(request.query.getall(key)) > 1:
            raise BadInput(f"{key} is given twice")


def matching(field: str, text: str, pattern: str, what: str) -> str:
    """Return the text if it matches the pattern, or raise BadInput that says `what` it must be."""
    if not re.fullmatch(pattern, text):
        raise BadInput(f"{field}: {text[:40]!r} is not {what}")
    return text


def limit(request: web.Request, default: int, most: int) -> int:
    """Return the `limit` parameter, which is the size of a page. A larger one is cut to `most`."""
    text = request.query.get("limit") or str(default)
    return min(int(matching("limit", text, "0*[1-9][0-9]{0,8}", "a whole number above 0")), most)


def timeout(request: web.Request, default: float) -> float:
    """Return the `timeout` parameter in seconds."""
    text = request.query.get("timeout")
    try:
        seconds = parse_timeout(text) if text else default
    except ValueError as error:
        raise BadInput(f"timeout: {error}") from None
    if seconds > _LONGEST_WAIT:
        raise BadInput("timeout: it must be at most 168h")
    return seconds
