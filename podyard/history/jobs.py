"""Stores the jobs that have ended, and what a new leader must know of those that have not.

Every later release must read these keys. docs/stored-data.md describes them.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from podyard.broker.connection import Broker
from podyard.broker.ledger import parse
from podyard.model.job_status import JobRecord, JobStatus
from podyard.model.meta import Wire

PAGE = 500
CURSOR = r"[0-9]{11}-[0-9a-f]{24}"

_KEYS = ("jobs:live", "jobs:ended", "jobs:index", "jobs:sizes")
_ALL = "*"

# ARGV: the time before which jobs are dropped, the most bytes, and then the fields of each Change.
_SAVE = """
local live, ended, index, sizes = unpack(KEYS)

local function enter(tail, length, sign)
  local namespace, name = string.match(tail, '^%S+ (%S+) (%S*)$')
  for _, scope in ipairs({'*', namespace, namespace .. '/' .. name}) do
    if sign > 0 then
      redis.call('ZADD', index, 0, scope .. ' ' .. tail)
    else
      redis.call('ZREM', index, scope .. ' ' .. tail)
    end
  end
  for _, scope in ipairs({'*', namespace}) do
    if tonumber(redis.call('ZINCRBY', sizes, sign * (length + 4 * #tail + 500), scope)) <= 0 then
      redis.call('ZREM', sizes, scope)
    end
  end
end

local function drop(tail)
  local id = string.sub(tail, 13, 36)
  enter(tail, redis.call('HSTRLEN', ended, id), -1)
  redis.call('HDEL', ended, id)
end

local function oldest(scope)
  local from, to = '[' .. scope .. ' ', '(' .. scope .. '!'
  local found = redis.call('ZRANGEBYLEX', index, from, to, 'LIMIT', 0, 1)
  return found[1] and string.sub(found[1], #scope + 2)
end

for i = 3, #ARGV, 5 do
  local key, id, newest, tail, json = unpack(ARGV, i, i + 4)
  local known = redis.call('HGET', ended, id)
  if known and tonumber(newest) > tonumber(string.sub(known, 1, 11)) then
    drop(string.match(known, '^[^\\n]*'))  -- it has had a new pod since, so that was not its end
    known = false
  end
  if tail ~= '' or json == '' then
    redis.call('HDEL', live, key)
  elseif not known then
    redis.call('HSET', live, key, json)
  end
  if tail ~= '' and not known then
    redis.call('HSET', ended, id, tail .. '\\n' .. json)
    enter(tail, #tail + 1 + #json, 1)
  end
end

-- A bounded number at a time, so that Redis is never held up.
for _ = 1, 500 + #ARGV do
  local tail = oldest('*')
  if not tail then break end
  if tonumber(string.sub(tail, 1, 11)) >= tonumber(ARGV[1]) then
    if tonumber(redis.call('ZSCORE', sizes, '*') or 0) <= tonumber(ARGV[2]) then break end
    local largest = redis.call('ZREVRANGE', sizes, 0, 1)
    tail = oldest(largest[1] == '*' and largest[2] or largest[1]) or tail
  end
  drop(tail)
end
"""


class Change(NamedTuple):
    """The latest record of one job."""

    key: str  # the same for every run of a gang of one name
    record: JobRecord | None  # None forgets a job that has not ended
    newest: float = 0.0  # when its newest pod was created
    ended: float | None = None


class _Row(Wire, frozen=True):
    job: JobStatus


def save(broker: Broker, changes: Sequence[Change], drop_before: float, max_bytes: int) -> None:
    """Store the records, and drop old ones. The first end that is saved for a job stands.

    Past the size, the namespace that takes the most loses its oldest.
    """
    arguments: list[Any] = [int(drop_before), max_bytes]
    for key, record, newest, ended in changes:
        identity = _identity(record.job.namespace, record.job.uid) if record else ""
        tail = ""
        if record and ended is not None:
            tail = f"{int(ended):011}-{identity} {record.job.namespace} {_word(record.job.name)}"
        json = msgspec.json.encode(record) if record else ""
        arguments += [key, identity, int(newest), tail, json]
    broker.client.eval(_SAVE, len(_KEYS), *map(broker.key, _KEYS), *arguments)


def read_live(broker: Broker, cursor: int) -> tuple[int, dict[str, JobRecord]]:
    """Return some records of jobs that had not ended, by key, and a cursor that is 0 at the end."""
    cursor, found = broker.client.hscan(broker.key("jobs:live"), cursor, count=PAGE)
    records = {key.decode(errors="replace"): parse(text, JobRecord) for key, text in found.items()}
    return cursor, {key: record for key, record in records.items() if record}


def page(
    broker: Broker, namespace: str, after: str, most: int
) -> list[tuple[str, JobStatus | None]]:
    """Return the next ended jobs, newest first, each with its cursor. One that is bad is None."""
    cursors = _cursors(broker, namespace or _ALL, after, most)
    rows = (parse(text, _Row) for text in _texts(broker, [cursor[12:] for cursor in cursors]))
    return [(cursor, row.job if row else None) for cursor, row in zip(cursors, rows, strict=True)]


def named(broker: Broker, namespace: str, name: str, uid: str = "") -> list[JobRecord]:
    """Return the ended job with this UID, or else the latest few of this name, newest first."""
    if uid:
        identities = [_identity(namespace, uid)]
    else:
        identities = [each[12:] for each in _cursors(broker, f"{namespace}/{_word(name)}", "", 8)]
    records = (parse(text, JobRecord) for text in _texts(broker, identities))
    return [record for record in records if record and record.job.name == name]


def _cursors(broker: Broker, scope: str, after: str, most: int) -> list[str]:
    highest = f"({scope} {after}" if after else f"({scope}!"
    found = broker.client.zrevrangebylex(broker.key("jobs:index"), highest, f"[{scope} ", 0, most)
    return [entry.decode(errors="replace").split(" ")[1] for entry in found]


def _texts(broker: Broker, identities: Sequence[str]) -> list[bytes]:
    found = broker.client.hmget(broker.key("jobs:ended"), identities) if identities else []
    return [(text or b"").partition(b"\n")[2] for text in found]


def _identity(namespace: str, uid: str) -> str:
    return hashlib.sha256(f"{namespace}/{uid}".encode()).hexdigest()[:24]


def _word(name: str) -> str:
    """Return a name without spaces, since an owner reference may hold any text."""
    return quote(name, safe="")
