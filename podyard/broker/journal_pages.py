"""Stores the leader's journal of the cluster as a Redis list, from which workers catch up.

Each page begins with the name of its edition, so a reader never mixes two leaders' pages.
"""

import zlib
from collections.abc import Sequence

import msgspec

from podyard.broker.connection import Broker

_KEPT_SECONDS = 3600


class Position(msgspec.Struct, frozen=True):
    """Names a place in one edition of the journal."""

    edition: str
    pages: int = 0  # how many there are up to here


def append(broker: Broker, end: Position, pages: Sequence[object]) -> Position | None:
    """Append pages and return the new end, or None if the list did not end at `end`.

    A new edition replaces the old.
    """
    key, prefix = broker.key("journal"), end.edition.encode()
    packed = [prefix + zlib.compress(msgspec.json.encode(page), 1) for page in pages]
    with broker.client.pipeline() as transaction:
        if not end.pages:
            transaction.delete(key)
        transaction.rpush(key, *packed)
        transaction.expire(key, _KEPT_SECONDS)
        length = transaction.execute()[-2]
    return Position(end.edition, length) if length == end.pages + len(pages) else None


def read(broker: Broker, start: Position, at_least: int) -> list[bytes] | None:
    """Return the compressed pages from `start` on, or None if Redis has fewer than `at_least`."""
    prefix = start.edition.encode()
    found = broker.client.lrange(broker.key("journal"), start.pages, -1)
    if start.pages + len(found) < at_least or not all(page.startswith(prefix) for page in found):
        return None
    return [page.removeprefix(prefix) for page in found]


def unpack(page: bytes) -> bytes:
    """Return the JSON of a compressed page."""
    return zlib.decompress(page)
