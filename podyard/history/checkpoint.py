"""Stores where the next leader resumes monitoring.

That is the version up to which outcomes are saved, and the pods that have none yet.

Every later release must read these keys. docs/stored-data.md describes them.
"""

import itertools
from collections.abc import Mapping

import msgspec

from podyard.broker.connection import Broker
from podyard.broker.ledger import parse
from podyard.model.outcome import PodOutcome

_CHUNK = 2000
# It only rises, so that the last write of a leader that has left cannot look like a loss of data.
_ADVANCE = """
local found = redis.call('GET', KEYS[1])
if (tonumber(found) or -1) < tonumber(ARGV[1]) then redis.call('SET', KEYS[1], ARGV[1]) end
return found
"""


class Watched(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Describes a monitored pod that has not ended."""

    namespace: str
    name: str
    version: int  # one at which it existed
    trouble: str = ""  # the kind that may make it stuck, and when that began
    trouble_since: float = 0.0
    stuck: PodOutcome | None = None  # with no `trouble`, it lasts until the pod ends


def read(broker: Broker) -> tuple[int, dict[str, Watched]]:
    """Return the stored version, or 0 if there is none, and the monitored pods by UID."""
    version = _number(broker.client.get(broker.key("monitor:version")))
    entries = broker.client.hscan_iter(broker.key("monitor:pods"), count=_CHUNK)
    found = ((uid.decode(errors="replace"), parse(text, Watched)) for uid, text in entries)
    return version, {uid: watched for uid, watched in found if watched}


def write(broker: Broker, version: int, changes: Mapping[str, Watched | None]) -> int:
    """Store the changes, in which None removes a pod, and return the version that was there.

    A version that has fallen shows a loss of data. The version goes last, so that it never vouches
    for pods that are not written yet.
    """
    key, left = broker.key("monitor:pods"), iter(changes.items())
    while chunk := list(itertools.islice(left, _CHUNK)):
        if kept := {uid: msgspec.json.encode(watched) for uid, watched in chunk if watched}:
            broker.client.hset(key, mapping=kept)
        if gone := [uid for uid, watched in chunk if not watched]:
            broker.client.hdel(key, *gone)
    return _number(broker.client.eval(_ADVANCE, 1, broker.key("monitor:version"), version))


def _number(text: bytes | None) -> int:
    return int(text) if text and text.isdigit() else 0
