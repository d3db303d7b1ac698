"""Writes to a running container's standard input, over the WebSocket form of `pods/attach`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

import aiohttp
import msgspec

from podyard.kube.access import Permission
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.kube.sockets import Socket, opened
from podyard.text import one_line

_PROTOCOL = "v5.channel.k8s.io"  # the first that can close a stream; from Kubernetes 1.30
_STDIN, _STATUS, _CLOSE = b"\x00", b"\x03", b"\xff"
_STALL_SECONDS = 60.0


class NotAttached(ApiError):
    """The attach failed before any byte was sent."""


class _Status(msgspec.Struct):
    status: str = ""
    message: str = ""


def needs(namespace: str) -> list[Permission]:
    """Return the permissions for attaching.

    Servers differ in which verb they ask of a WebSocket.
    """
    return [Permission(verb, "pods/attach", namespace=namespace) for verb in ("get", "create")]


async def feed(api: Api, pod: Target, container: str, chunks: AsyncIterator[bytes]) -> None:
    """Send all the chunks and close the input. Raises ApiError unless the node confirms the end."""
    async with AsyncExitStack() as stack:
        socket = await _attach(stack, api, pod, container)
        ending = asyncio.create_task(_ending(socket))
        sending = asyncio.create_task(_send(socket, chunks))
        try:
            await asyncio.wait([ending, sending], return_when=asyncio.FIRST_COMPLETED)
            if not (sending.done() and sending.result()):
                problem = await asyncio.wait_for(ending, _STALL_SECONDS)
                raise ApiError(0, problem or "the container stopped reading")
            if problem := await asyncio.wait_for(ending, _STALL_SECONDS):
                raise ApiError(0, problem)
        except TimeoutError:
            raise ApiError(0, f"the container read nothing for {_STALL_SECONDS:.0f} s") from None
        finally:
            ending.cancel()
            sending.cancel()


async def _attach(stack: AsyncExitStack, api: Api, pod: Target, container: str) -> Socket:
    # With no output asked for, the node ends the call once it has passed on all the input.
    query = {"container": container, "stdin": "true"}
    try:
        socket = await stack.enter_async_context(
            opened(api, f"{pod.path}/attach", query, _PROTOCOL)
        )
    except ApiError as error:
        raise NotAttached(error.status, str(error)) from None
    if socket.protocol != _PROTOCOL:
        raise NotAttached(400, "staging needs Kubernetes 1.30 or later")
    return socket


async def _send(socket: Socket, chunks: AsyncIterator[bytes]) -> bool:
    """Send the chunks, and return False if the connection was lost."""
    try:
        async for chunk in chunks:
            async with asyncio.timeout(_STALL_SECONDS):
                await socket.send_bytes(_STDIN + chunk)
        await socket.send_bytes(_CLOSE + _STDIN)
    except (aiohttp.ClientError, ConnectionError):
        return False
    return True


async def _ending(socket: Socket) -> str | None:
    """Wait until the other side ends the call, and return what went wrong, if anything."""
    async for message in socket:
        data = message.data
        if isinstance(data, bytes) and data.startswith(_STATUS) and data != _STATUS:
            try:
                status = msgspec.json.decode(data[1:], type=_Status)
            except ValueError:
                break
            return (
                None if status.status == "Success" else one_line(status.message)[:500] or "failed"
            )
    return "the connection to the container was cut"
