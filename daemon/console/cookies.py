"""Keeps a person's token in the browser's cookies, encrypted.

A browser sends cookies to every port of a host, where others' programs may listen, and the token
opens the whole cluster.
"""

import base64
import secrets
from typing import TYPE_CHECKING

from aiohttp import web

from podyard.broker.connection import Broker
from podyard.errors import BadInput

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

# A cookie holds 4 KB, and an OIDC token that lists many groups takes several.
_COOKIES = tuple(f"podyard-token-{number}" for number in range(7))
_COOKIE_SIZE = 3900
_SIGNED_IN = "podyard-signed-in"  # the page's script may read this one, to offer a way out


class TokenCookies:
    """Writes and reads the cookies, under a key of its own until it has agreed on one."""

    def __init__(self) -> None:
        self._key = base64.urlsafe_b64encode(secrets.token_bytes(32))

    def agree_on_key(self, broker: Broker) -> None:
        """Adopt the key that the supervisors share, or leave ours in Redis if it has none."""
        name = broker.key("cookie-key")
        broker.client.set(name, self._key, nx=True)
        self._key = broker.client.get(name) or self._key

    def keep(self, request: web.Request, reply: web.Response, typed: str) -> None:
        """Have the browser keep a token until it is closed, or forget it if the token is empty."""
        token = "".join(typed.strip().removeprefix("Bearer ").split())
        text = self._cipher().encrypt(token.encode()).decode() if token else ""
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

    def kept(self, request: web.Request) -> bytes:
        """Return the token in the cookies. It opens only the console, which changes nothing."""
        if request.path.startswith("/v1/") or _COOKIES[0] not in request.cookies:
            return b""
        from cryptography.fernet import InvalidToken

        try:
            return self._cipher().decrypt("".join(request.cookies.get(n, "") for n in _COOKIES))
        except (InvalidToken, ValueError):
            return b""

    def _cipher(self) -> "Fernet":
        from cryptography.fernet import Fernet  # a daemon that nobody signs in to need not load it

        return Fernet(self._key)
