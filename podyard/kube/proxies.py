"""Chooses a proxy as kubectl does, and connects through it."""

import asyncio
import ipaddress
import os
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

from podyard.text import is_loopback, one_line

_SOCKS_PORT = 1080


def from_environment(server: str) -> str | None:
    """Return the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY give for a URL, if any."""
    url = URL(server)
    proxy = _variable(f"{url.scheme}_proxy")
    exceptions = (entry.strip().lower() for entry in _variable("no_proxy").split(","))
    if not proxy or is_loopback(url.host or "") or any(_covers(e, url) for e in exceptions if e):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _covers(entry: str, url: URL) -> bool:
    """Return whether an entry of NO_PROXY applies to the URL."""
    host = url.raw_host or ""
    name, _, port = entry.rpartition(":")
    if port.isdecimal() and (":" not in name or name.endswith("]")):
        if int(port) != url.port:
            return False
        entry = name.strip("[]")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    if entry.startswith((".", "*.")):  # only the names below it
        return host.endswith(entry.removeprefix("*"))
    return entry in ("*", host) or host.endswith(f".{entry}")


class Connector(aiohttp.TCPConnector):
    """Adds SOCKS5 to the proxies that a request may name.

    aiohttp-socks is not used, since it ignores `server_hostname` and binds a session to one proxy.
    """

    async def _create_proxy_connection(
        self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout
    ) -> tuple[asyncio.BaseTransport, Any]:
        if req.proxy is None or req.proxy.scheme not in ("socks5", "socks5h"):
            return await super()._create_proxy_connection(req, traces, timeout)
        from python_socks import ProxyError, ProxyType  # few need it, and workers start sooner
        from python_socks.async_.asyncio import Proxy

        url, host = req.proxy, req.url.raw_host or ""
        address = (url.raw_host or "", url.port or _SOCKS_PORT)
        proxy = Proxy(ProxyType.SOCKS5, *address, url.user, url.password, rdns=True)
        try:
            tunnel = await proxy.connect(host, req.url.port or 0)
        except ProxyError as error:
            raise ConnectionError(f"the SOCKS proxy refused: {error}") from None
        tls = self._get_ssl_context(req)
        name = (req.server_hostname or host) if tls else None
        return await self._loop.create_connection(
            self._factory, sock=tunnel, ssl=tls, server_hostname=name
        )


def describe(error: Exception) -> str:
    """Return why a call failed, without the URL of its proxy, which may hold a password."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"HTTP {error.status} {one_line(error.message)}"
    if isinstance(error, aiohttp.InvalidURL):
        return "its URL or the proxy's is malformed"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return one_line(error.certificate_error)
    if type(error) is aiohttp.ClientConnectorError and (error.errno or 0) > 0:
        return os.strerror(error.errno or 0).lower()
    return one_line(error) or type(error).__name__
