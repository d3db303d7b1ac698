"""The leader's journal of its cluster state, as a Redis list that workers read from where they are.

Each page begins with the name of its edition, so a reader never mixes two leaders' pages.
"""

import zlib
from collections.abc import Sequence

import msgspec

from podyard.broker.connection import Broker

_KEPT_SECONDS = 3600


class Position(msgspec.Struct, frozen=True):
    edition: str
    pages: int = 0  # how many there are up to here


def append(store: Broker, end: Position, pages: Sequence[object]) -> Position | None:
    """The new end, or None if the list did not end at `end`. A new edition replaces the old."""
    key, prefix = store.key("journal"), end.edition.encode()
    packed = [prefix + zlib.compress(msgspec.json.encode(page), 1) for page in pages]
    with store.client.pipeline() as transaction:
        if not end.pages:
            transaction.delete(key)
        transaction.rpush(key, *packed)
        transaction.expire(key, _KEPT_SECONDS)
        length = transaction.execute()[-2]
    return Position(end.edition, length) if length == end.pages + len(pages) else None


def read(store: Broker, start: Position, at_least: int) -> list[bytes] | None:
    """Every page from `start` on, still packed. None if Redis no longer has that many."""
    prefix = start.edition.encode()
    found = store.client.lrange(store.key("journal"), start.pages, -1)
    if start.pages + len(found) < at_least or not all(page.startswith(prefix) for page in found):
        return None
    return [page.removeprefix(prefix) for page in found]


def unpack(page: bytes) -> bytes:
    """Its JSON."""
    return zlib.decompress(page)
