"""Reads what a caller offers in its Authorization header, or in the console's cookies."""

import base64
from urllib.parse import quote, unquote_to_bytes

from aiohttp import web

from podyard.errors import BadInput

# A cookie holds 4 KB, and an OIDC token that lists many groups takes several.
_COOKIES = tuple(f"podyard-token-{number}" for number in range(6))
_COOKIE_SIZE = 3900
_SIGNED_IN = "podyard-signed-in"  # the page's script may read this one, to offer a way out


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
    return bearer(request) or basic(request).partition(b":")[2] or _kept(request)


def wants_page(request: web.Request) -> bool:
    """Return whether a browser asks for a page of the console."""
    return "text/html" in request.headers.get("Accept", "") and not request.path.startswith("/v1/")


def keep(request: web.Request, reply: web.Response, typed: str) -> None:
    """Have the browser keep a token until it is closed, or forget it if the token is empty."""
    text = quote("".join(typed.strip().removeprefix("Bearer ").split()), safe="")
    parts = [text[at : at + _COOKIE_SIZE] for at in range(0, len(text), _COOKIE_SIZE)]
    if len(parts) > len(_COOKIES):
        raise BadInput("that is too long to be a token")
    values = dict(zip(_COOKIES, parts, strict=False)) | ({_SIGNED_IN: "1"} if text else {})
    for name in (*_COOKIES, _SIGNED_IN):
        reply.set_cookie(
            name,
            values.get(name, ""),
            max_age=None if name in values else 0,
            path="",  # so the browser takes the console's own, whatever prefix a proxy gives it
            secure=request.secure or request.headers.get("Origin", "").startswith("https:"),
            httponly=name != _SIGNED_IN,
            samesite="Lax",
        )


def _kept(request: web.Request) -> bytes:
    """Return the token in the cookies. It opens only the console, which changes nothing."""
    if request.path.startswith("/v1/"):
        return b""
    text = "".join(request.cookies.get(name, "") for name in _COOKIES)
    return unquote_to_bytes(text.encode(errors="surrogateescape"))


def _offered(request: web.Request, scheme: str) -> bytes:
    named, _, value = request.headers.get("Authorization", "").partition(" ")
    # Bytes that are not UTF-8 come as surrogates, and must not turn into a token's "?".
    return value.strip().encode(errors="surrogateescape") if named.lower() == scheme else b""
