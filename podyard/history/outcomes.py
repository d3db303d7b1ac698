"""Stores final outcomes. The first one saved for a UID stands, until age or size drops it.

Every later release must read these keys. docs/stored-data.md describes them.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from podyard.broker.connection import Broker
from podyard.broker.ledger import parse
from podyard.model.meta import Value
from podyard.model.outcome import PodOutcome

_KEYS = ("outcomes", "outcomes:order", "outcomes:names", "outcomes:size")

# ARGV: seconds to keep, most bytes, then for each outcome its UID, namespace/name, version and
# JSON. It returns for each the JSON that was there before, or ''.
_SAVE = """
local outcomes, order, names, size = unpack(KEYS)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function cost(name, length) return length + 2 * #name + 400 end

local used = redis.call('EXISTS', order) == 1 and tonumber(redis.call('GET', size)) or 0
local earlier = {}
for i = 3, #ARGV, 4 do
  local uid, name, version, json = unpack(ARGV, i, i + 3)
  local found = redis.call('HGET', outcomes, uid)
  earlier[#earlier + 1] = found or ''
  if not found then
    redis.call('HSET', outcomes, uid, json)
    redis.call('ZADD', order, now, uid .. ' ' .. name)
    used = used + cost(name, #json)
    local latest = string.match(redis.call('HGET', names, name) or '', ' (%d+)$')
    if tonumber(latest or 0) <= tonumber(version) then
      redis.call('HSET', names, name, uid .. ' ' .. version)
    end
  end
end

-- A bounded number at a time, so that Redis is never held up.
for _ = 1, 2000 + #ARGV * 8 do
  local oldest, saved = unpack(redis.call('ZRANGE', order, 0, 0, 'WITHSCORES'))
  if not oldest then break end
  if used <= tonumber(ARGV[2]) and now - tonumber(saved) < ARGV[1] * 1000 then break end
  local uid, name = string.match(oldest, '^(%S*) ?(.*)$')
  used = used - cost(name, redis.call('HSTRLEN', outcomes, uid))
  redis.call('ZREM', order, oldest)
  redis.call('HDEL', outcomes, uid)
  if string.match(redis.call('HGET', names, name) or '', '^%S*') == uid then
    redis.call('HDEL', names, name)
  end
end
redis.call('SET', size, string.format('%d', math.max(used, 0)))
return earlier
"""


class Ending(Value, frozen=True):
    """Pairs an outcome with the version at which its pod ended."""

    outcome: PodOutcome
    version: int  # of the pod; among pods of one name, the highest is the latest


def save(
    broker: Broker, endings: Sequence[Ending], keep_for: float, max_bytes: int
) -> list[PodOutcome | None]:
    """Save the outcomes, drop old ones, and return for each ending any outcome already stored."""
    arguments: list[Any] = [float(keep_for), max_bytes]
    for ending in endings:
        outcome = ending.outcome
        name = f"{outcome.namespace}/{outcome.name}"
        arguments += [outcome.uid, name, ending.version, msgspec.json.encode(outcome)]
    earlier = broker.client.eval(_SAVE, len(_KEYS), *map(broker.key, _KEYS), *arguments)
    return [parse(text, PodOutcome) for text in earlier]


def read(broker: Broker, uids: Sequence[str]) -> list[PodOutcome | None]:
    """Return the stored outcome of each UID, or None where there is none."""
    found = broker.client.hmget(broker.key("outcomes"), uids)
    return [parse(text or b"", PodOutcome) for text in found]


def latest_uid(broker: Broker, full_name: str) -> str | None:
    """Return the UID of the latest pod of this name that has a stored outcome."""
    found: bytes | None = broker.client.hget(broker.key("outcomes:names"), full_name)
    return found.decode(errors="replace").partition(" ")[0] if found else None
