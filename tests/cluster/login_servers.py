"""What a kubeconfig can name, on loopback: a server, two kinds of proxy and an OIDC issuer."""

import asyncio
import base64
import json
import socket
import ssl
import threading
import time
from contextlib import closing, suppress

import trustme
from aiohttp import web

from podyard.daemon.http.access import common_names


def jwt(subject, seconds):
    claims = json.dumps({"sub": subject, "exp": int(time.time() + seconds)})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2ln"


class LoginServers:
    """`/whoami` answers with all that the caller showed, and the proxies that it came through."""

    def __init__(self):
        self.root = trustme.CA()
        self.intermediate = self.root.create_child_ca()
        self.ports = {}
        self.reset()
        self._loop = asyncio.new_event_loop()
        self._relayed = {}  # by the port that the server sees

    def reset(self):
        self.refreshes = 0  # each refresh token works once
        self.discoveries = 0
        self.client_in_form = False

    def __enter__(self):
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result(30)
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.intermediate.issue_cert("127.0.0.1", "api.test").configure_cert(tls)
        self.root.configure_trust(tls)
        tls.verify_mode = ssl.CERT_OPTIONAL
        app = web.Application()
        app.router.add_get("/whoami", self._whoami)
        app.router.add_get("/.well-known/openid-configuration", self._discover)
        app.router.add_post("/token", self._refresh)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        serve, http = self._loop.create_server, self._runner.server
        self._servers = {
            "https": await serve(http, "127.0.0.1", 0, ssl=tls),
            "http": await serve(http, "127.0.0.1", 0),
            "socks": await asyncio.start_server(self._socks, "127.0.0.1", 0),
            "connect": await asyncio.start_server(self._connect, "127.0.0.1", 0),
            "tls_connect": await asyncio.start_server(self._connect, "127.0.0.1", 0, ssl=tls),
        }
        self.ports = {k: each.sockets[0].getsockname()[1] for k, each in self._servers.items()}

    async def _stop(self):
        for server in self._servers.values():
            server.close()
        await self._runner.cleanup()

    async def _whoami(self, request):
        shown = {
            name.lower(): request.headers.getall(name)
            for name in request.headers
            if name.lower().startswith(("authorization", "impersonate-"))
        }
        shown["certificate"] = common_names(request)
        shown["proxy"] = self._relayed.pop(request.get_extra_info("peername")[1], None)
        shown = {key: value for key, value in shown.items() if value}
        if not (upgraded := web.WebSocketResponse(protocols=["test"])).can_prepare(request):
            return web.json_response(shown)
        await upgraded.prepare(request)
        await upgraded.send_json(shown)
        return upgraded

    async def _discover(self, request):
        self.discoveries += 1
        return web.json_response({"token_endpoint": f"https://{request.host}/token"})

    async def _refresh(self, request):
        form = await request.post()
        if self.client_in_form:
            known = form.get("client_id") == "cli"
        else:
            known = request.headers.get("Authorization") == "Basic Y2xpOg=="  # cli, with no secret
        if not known or form["refresh_token"] != f"refresh-{self.refreshes}":
            return web.json_response({"error": "invalid_grant"}, status=400)
        self.refreshes += 1
        self.id_token = jwt(f"refreshed-{self.refreshes}", 300)
        tokens = {"id_token": self.id_token, "refresh_token": f"refresh-{self.refreshes}"}
        return web.json_response(tokens | {"access_token": "unused", "token_type": "Bearer"})

    async def _socks(self, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        login = ""
        await reader.readexactly(1)
        if 2 in await counted():
            writer.write(b"\5\2")
            await reader.readexactly(1)
            login = f"{(await counted()).decode()}:{(await counted()).decode()}@"
            writer.write(b"\1\0")
        else:
            writer.write(b"\5\0")
        named = (await reader.readexactly(4))[3] == 3
        host = (
            (await counted()).decode() if named else socket.inet_ntoa(await reader.readexactly(4))
        )
        await reader.readexactly(2)
        writer.write(b"\5\0\0\1" + bytes(6))
        await self._relay(reader, writer, f"socks {login}{host}")

    async def _connect(self, reader, writer):
        target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await self._relay(reader, writer, f"connect {target.rpartition(':')[0]}")

    async def _relay(self, reader, writer, description):
        """Whatever host was asked for, it leads to our own server."""

        async def copy(source, sink):
            with closing(sink), suppress(OSError):
                while data := await source.read(2**16):
                    sink.write(data)

        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.ports["https"])
        self._relayed[far_writer.get_extra_info("sockname")[1]] = description
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
