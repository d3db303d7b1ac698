"""A loopback proxy in front of the API server, for the faults that the server will not produce."""

import asyncio
import json
import ssl
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import aiohttp
from aiohttp import web

from podyard.sandbox.scratch import free_port

_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}


class Call(NamedTuple):
    at: float
    method: str
    path: str
    query: dict

    @property
    def is_bind(self):
        return self.path.endswith("/binding")

    @property
    def is_allocation(self):
        return "/resourceclaims/" in self.path and self.path.endswith("/status")


class Fault(NamedTuple):
    status: int = 0  # answer this, and do not pass the call on
    retry_after: int = 0
    delay: float = 0  # pass it on late, even if the caller has gone by then
    gate: threading.Event | None = None  # likewise, once this is set
    drop: bool = False  # cut the connection, and do not pass it on
    lose_reply: bool = False  # pass it on, and then cut the connection
    message: str = "injected"  # with `status`


class Proxy:
    """Set `choose` to a function from a Call to a Fault or None."""

    def __init__(self, plane):
        self.url = f"https://127.0.0.1:{free_port()}"
        self.choose = lambda call: None
        self.calls = []
        self._plane = plane
        self._watches = {}  # reply: path
        self._silenced = set()
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._do(self._start())
        return self

    def __exit__(self, *_):
        self._do(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def silence_watches(self):
        """Those now open stay open, and never carry another byte."""
        self._silenced.update(list(self._watches))

    def expire_watches(self):
        self.inject(json.dumps(_EXPIRED))

    def inject(self, line, path=""):
        """Add a line to the open watches whose path ends so."""

        async def write():
            for reply, watched in list(self._watches.items()):
                if watched.endswith(path):
                    with suppress(OSError, RuntimeError):
                        await reply.write(line.encode() + b"\n")

        self._do(write())

    def _do(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def _start(self):
        tls = ssl.create_default_context(cafile=self._plane.ca_file)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._session = aiohttp.ClientSession(
            self._plane.server,
            connector=aiohttp.TCPConnector(ssl=tls, limit=0),
            timeout=aiohttp.ClientTimeout(),
        )
        self._runner = web.ServerRunner(
            web.Server(self._serve, access_log=None), shutdown_timeout=0.01
        )
        await self._runner.setup()
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(self._plane.ca_file, self._plane.ca_file.with_suffix(".key"))
        port = int(self.url.rpartition(":")[2])
        await web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=serving).start()

    async def _stop(self):
        await self._runner.cleanup()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._session.close()

    async def _serve(self, request):
        call = Call(time.monotonic(), request.method, request.path, dict(request.query))
        self.calls.append(call)
        fault = self.choose(call) or Fault()
        if fault.status:
            headers = {"Retry-After": str(fault.retry_after)} if fault.retry_after else {}
            body = {"message": fault.message}
            return web.json_response(body, status=fault.status, headers=headers)
        with suppress(aiohttp.ClientError, OSError):
            body = await request.read()
            await asyncio.sleep(fault.delay)
            while fault.gate and not fault.gate.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            if not fault.drop and (reply := await self._relay(request, body, fault)) is not None:
                return reply
        if request.transport:
            request.transport.abort()
        return web.Response()

    async def _relay(self, request, body, fault):
        headers = {
            k: v
            for k, v in request.headers.items()
            if k.startswith(("Authorization", "Content-Type", "X-"))
        }
        async with self._session.request(
            request.method, request.raw_path, data=body, headers=headers
        ) as answer:
            if fault.lose_reply:
                return None
            if "watch" not in request.query or answer.status != 200:
                text = await answer.read()
                return web.Response(
                    status=answer.status, body=text, content_type="application/json"
                )
            reply = web.StreamResponse()
            await reply.prepare(request)
            self._watches[reply] = request.path
            try:
                async for line in answer.content:
                    if reply not in self._silenced:
                        await reply.write(line)
                while reply in self._silenced and request.transport:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            finally:
                del self._watches[reply]
            return reply
