"""Lists and watches one kind of object, once. An informer keeps them going."""

import asyncio
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, Generic

import msgspec

from podyard.kube.api import Api, Query
from podyard.kube.errors import ApiError
from podyard.logs import Log
from podyard.model.decoding import decode
from podyard.model.kinds import Kind, T
from podyard.model.meta import Wire
from podyard.model.salvage import salvage

log = Log(__name__)

_PAGE_SIZE, _PART_SIZE, _LARGEST_BATCH = 1000, 50, 300
_PAGE_SECONDS, _READ_SECONDS = 60.0, 1.0
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


@dataclass(slots=True)
class WatchEvent(Generic[T]):
    """One change to an object, or a bookmark."""

    version: int
    uid: str  # empty for a bookmark
    item: T | None  # None for a bookmark, or for an unreadable object that counts as deleted
    deleted: bool


class _Identity(Wire, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _Identity
    items: list[msgspec.Raw] | None = None


class _Line(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Anything(msgspec.Struct):
    metadata: _Identity = _Identity()
    code: int = 0
    message: str = ""

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def version(self) -> int:
        return int(self.metadata.resource_version)


async def list_all(
    api: Api, kind: Kind[T], only: Query | None = None
) -> tuple[list[WatchEvent[T]], int]:
    """Return every object as it stood at one version, and that version."""
    parts = [part async for part in list_in_parts(api, kind, only)]
    return [event for events, _ in parts for event in events], parts[-1][1]


async def list_in_parts(
    api: Api, kind: Kind[T], only: Query | None = None
) -> AsyncGenerator[tuple[list[WatchEvent[T]], int], None]:
    """Yield every object, a few at a time and with the list's version, and at least once.

    The server works on the next page while this one is decoded.
    """

    def fetch(more: Query) -> asyncio.Task[bytes]:
        query = {**(only or {}), "limit": _PAGE_SIZE, **more}
        call = api.call("GET", kind.path, query=query, timeout=_PAGE_SECONDS, tries=3)
        return asyncio.create_task(call)

    fetching = fetch({})
    try:
        while True:
            page = decode(await fetching, _Page)
            items, version = page.items or [], int(page.metadata.resource_version)
            if following := page.metadata.next_page:
                fetching = fetch({"continue": following})
            for at in range(0, len(items) or 1, _PART_SIZE):
                await asyncio.sleep(0)
                part = items[at : at + _PART_SIZE]
                yield [_event(kind, raw, deleted=False) for raw in part], version
            if not following:
                return
    except ValueError as error:
        raise ApiError(0, f"the list of {kind.plural} is malformed: {error}") from None
    finally:
        fetching.cancel()


async def read_one(api: Api, kind: Kind[T], name: str, namespace: str) -> WatchEvent[T] | None:
    """Return one object, or None if it does not exist. A cluster-wide one has no namespace."""
    if not _NAME.fullmatch(name) or (namespace and not _NAME.fullmatch(namespace)):
        return None
    root = kind.path.removesuffix(kind.plural) + (namespace and f"namespaces/{namespace}/")
    try:
        body = await api.call("GET", f"{root}{kind.plural}/{name}", timeout=_READ_SECONDS)
        return _event(kind, msgspec.Raw(body), deleted=False)
    except ValueError as error:
        raise ApiError(0, f"the {kind.name} {name} is malformed: {error}") from None
    except ApiError as error:
        if error.status != 404:
            raise
        return None


async def newest_version(api: Api, kind: Kind[Any]) -> int:
    """Return the latest version among the objects that exist.

    Unlike a list's own version, it is one that a watch will show.
    """
    bare = Kind(kind.name, kind.plural, lambda raw: decode(raw, _Anything), kind.api_version)
    found, _ = await list_all(api, bare)
    return max((event.version for event in found), default=0)


async def watch(
    api: Api, kind: Kind[T], after: int, only: Query | None = None, seconds: int = 0
) -> AsyncGenerator[list[WatchEvent[T]], None]:
    """Yield changes in order, in the batches that they arrive in.

    An empty first one means connected.

    The server ends the watch after `seconds`, or else `watchTimeout`. One that lasts longer has
    gone silent and raises ApiError, as does a version that has expired (410).
    """
    seconds = seconds or max(round(api.settings.watch_timeout), 1)
    query: dict[str, str | int] = {
        **(only or {}),
        "watch": "true",
        "allowWatchBookmarks": "true",
        "resourceVersion": after,
        "timeoutSeconds": seconds,
    }
    limit = seconds + min(seconds, api.settings.timeout)
    async with api.open("GET", kind.path, query=query, timeout=limit) as reply:
        yield []
        rest = b""
        async for chunk in reply.content.iter_any():
            *lines, rest = (rest + chunk).split(b"\n")
            for at in range(0, len(lines), _LARGEST_BATCH):
                events: list[WatchEvent[T]] = []
                some = filter(None, lines[at : at + _LARGEST_BATCH])
                try:
                    events.extend(_read_line(kind, line) for line in some)
                except ApiError:
                    yield events  # what came before the fault still counts
                    raise
                yield events
                await asyncio.sleep(0)  # a full buffer would otherwise keep the loop to itself


def _read_line(kind: Kind[T], text: bytes) -> WatchEvent[T]:
    try:
        line = decode(text, _Line)
        if line.type not in ("BOOKMARK", "ERROR"):
            return _event(kind, line.object, deleted=line.type == "DELETED")
        found = decode(line.object, _Anything)
        if line.type == "ERROR":
            raise ApiError(found.code, found.message)
        return WatchEvent(int(found.metadata.resource_version), "", None, deleted=False)
    except ValueError as error:
        # We cannot tell what was missed, which is what 410 means.
        raise ApiError(410, f"the watch of {kind.plural} is malformed: {error}") from None


def _event(kind: Kind[T], raw: msgspec.Raw, deleted: bool) -> WatchEvent[T]:
    try:
        item = kind.decode(raw)
    except Exception as error:
        who = decode(raw, _Anything).metadata
        substitute, field = salvage(kind.decode, raw)
        name = f"{who.namespace}/{who.name}".lstrip("/")
        if field or substitute is None:
            log.warning("cannot read all of an object", kind=kind.plural, name=name, error=error)
        return WatchEvent(
            int(who.resource_version), who.uid, substitute, deleted or substitute is None
        )
    return WatchEvent(item.version, item.uid, item, deleted)
