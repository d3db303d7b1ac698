"""Reads what a caller offers in its Authorization header."""

import base64

from aiohttp import web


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
    """Return the bearer token, or else the password, which is how a browser sends one."""
    return bearer(request) or basic(request).partition(b":")[2]


def _offered(request: web.Request, scheme: str) -> bytes:
    named, _, value = request.headers.get("Authorization", "").partition(" ")
    # Bytes that are not UTF-8 come as surrogates, and must not turn into a token's "?".
    return value.strip().encode(errors="surrogateescape") if named.lower() == scheme else b""
