"""Stores notices in a bounded stream, with the keys of those that must not be repeated.

Every later release must read these keys. docs/stored-data.md describes them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from podyard.broker.connection import Broker
from podyard.broker.ledger import parse
from podyard.model.meta import Wire
from podyard.text import timestamp

KEPT = 10_000
START = "0"
_KEYS_KEPT = 200_000
_PAGE = 500

# ARGV: the most notices and the most keys to keep, then a key and a JSON text for each posting.
_APPEND = """
local stream, said = unpack(KEYS)
local now = redis.call('TIME')[1]
for i = 3, #ARGV, 2 do
  local key, json = unpack(ARGV, i, i + 1)
  if json == '' then
    redis.call('ZREM', said, key)
  elseif key == '' or redis.call('ZADD', said, now, key) == 1 then
    redis.call('XADD', stream, 'MAXLEN', ARGV[1], '*', 'json', json)
  end
end
redis.call('ZREMRANGEBYRANK', said, 0, -ARGV[2] - 1)
"""


class Notice(Wire, frozen=True, kw_only=True):
    """Tells operators of one problem."""

    id: str = ""  # the stream's, filled in when it is read
    time: str = msgspec.field(default_factory=timestamp)
    kind: str
    reason: str
    message: str
    namespace: str | None = None
    name: str | None = None
    uid: str | None = None
    node: str | None = None


class Posting(NamedTuple):
    """Adds a notice unless its key has been used, or frees a key."""

    key: str  # empty if the notice may repeat
    notice: Notice | None  # None lets the key be used again


class NoticePage(Wire, frozen=True):
    """Holds one page of the stream, and the id from which to read on."""

    notices: list[Notice]
    next: str
    more: bool
    missed: bool


def append(broker: Broker, postings: Sequence[Posting]) -> None:
    """Apply the postings in order, in one atomic call."""
    arguments: list[Any] = [KEPT, _KEYS_KEPT]
    for key, notice in postings:
        arguments += [key, msgspec.json.encode(notice) if notice else ""]
    broker.client.eval(_APPEND, 2, broker.key("notices"), broker.key("notices:said"), *arguments)


def read(broker: Broker, after: str) -> NoticePage:
    """Return the page after an id.

    If that has been trimmed or flushed away, start from the oldest notice and set `missed`.
    """
    key = broker.key("notices")
    entries = broker.client.xrange(key, after, count=_PAGE + 1)
    missed = False
    if after != START:
        if entries and entries[0][0].decode() == after:
            entries = entries[1:]
        else:
            missed, after, entries = True, START, broker.client.xrange(key, count=_PAGE)
    found = [(at.decode(), parse(fields.get(b"json", b""), Notice)) for at, fields in entries]
    notices = [replace(notice, id=at) for at, notice in found if notice]
    return NoticePage(notices, found[-1][0] if found else after, len(found) >= _PAGE, missed)


def latest(broker: Broker) -> list[Notice]:
    """Return one page of the newest notices, newest first."""
    entries = broker.client.xrevrange(broker.key("notices"), count=_PAGE)
    return [n for _, fields in entries if (n := parse(fields.get(b"json", b""), Notice))]
