"""Reads what a caller offers in its Authorization header, or in the console's cookies."""

import base64
from contextvars import ContextVar

from aiohttp import web

SIGNED_IN_WITH = ContextVar("signed_in_with", default=b"")  # the token in the console's cookies


def bearer(request: web.Request) -> bytes:
    """Return the bearer token, or nothing if the header has another scheme."""
    return _offered(request, "bearer")


def basic(request: web.Request) -> bytes:
    """Return `USER:PASSWORD`, or nothing if the header is malformed or has another scheme."""
    try:
        return base64.b64decode(_offered(request, "basic"))
    except ValueError:
        return b""


def token(request: web.Request) -> bytes:
    """Return the bearer token, or else the password, or else the token of a sign-in."""
    password = basic(request).partition(b":")[2]
    return bearer(request) or password or SIGNED_IN_WITH.get()


def wants_page(request: web.Request) -> bool:
    """Return whether a browser asks for a page of the console."""
    return "text/html" in request.headers.get("Accept", "") and not request.path.startswith("/v1/")


def _offered(request: web.Request, scheme: str) -> bytes:
    named, _, value = request.headers.get("Authorization", "").partition(" ")
    # Bytes that are not UTF-8 come as surrogates, and must not turn into a token's "?".
    return value.strip().encode(errors="surrogateescape") if named.lower() == scheme else b""
