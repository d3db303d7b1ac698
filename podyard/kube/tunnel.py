"""Makes one connection to a pod's port through the API server, as `kubectl port-forward` does."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import aiohttp

from podyard.kube import sockets
from podyard.kube.access import Permission
from podyard.kube.api import Api
from podyard.tasks import Tasks

_PROTOCOL = "v4.channel.k8s.io"
_DATA = b"\x00"
_CHUNK = 32 * 1024


def need(namespace: str) -> Permission:
    """Return the permission that a tunnel needs."""
    return Permission("get", "pods/portforward", namespace=namespace)


@asynccontextmanager
async def to_pod(api: Api, namespace: str, pod: str, port: int) -> AsyncIterator[Path]:
    """Yield the tunnel's near end, a Unix socket that only this user can open. Raises ApiError."""
    path = f"/api/v1/namespaces/{namespace}/pods/{pod}/portforward"
    relays = Tasks()
    async with sockets.opened(api, path, {"ports": port}, _PROTOCOL) as far:

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            server.close()
            relays.start(_outward(reader, far))
            relays.start(_inward(far, writer))

        with tempfile.TemporaryDirectory(prefix="podyard-") as folder:
            near = Path(folder, "tunnel")
            with closing(server := await asyncio.start_unix_server(accept, near)):
                try:
                    yield near
                finally:
                    relays.cancel()


async def _outward(reader: asyncio.StreamReader, far: sockets.Socket) -> None:
    with suppress(aiohttp.ClientError, OSError):
        while chunk := await reader.read(_CHUNK):
            await far.send_bytes(_DATA + chunk)


async def _inward(far: sockets.Socket, writer: asyncio.StreamWriter) -> None:
    start = 3  # after the channel's number, its first message holds the port's
    with closing(writer), suppress(aiohttp.ClientError, OSError):
        async for message in far:
            if isinstance(message.data, bytes) and message.data.startswith(_DATA):
                writer.write(message.data[start:])
                await writer.drain()
                start = 1
