"""Stores the latest moves and failed preemptions, which limit what the next leader evicts."""

from typing import NamedTuple

import msgspec

from podyard.broker.connection import Broker
from podyard.broker.ledger import parse
from podyard.scheduler.values.move import Move
from podyard.scheduler.values.preemptor import Preemptor


class Evictions(NamedTuple):
    """What a leader knows of evictions. Each field is stored under a key of its name."""

    moves: list[Move]
    preemptors: list[Preemptor]


def read(broker: Broker) -> Evictions:
    """Return what is stored. A list that cannot be read counts as empty."""
    moves, preemptors = broker.client.mget([broker.key(name) for name in Evictions._fields])
    return Evictions(
        parse(moves or b"", list[Move]) or [], parse(preemptors or b"", list[Preemptor]) or []
    )


def write(broker: Broker, evictions: Evictions) -> None:
    """Replace what is stored."""
    lists = evictions._asdict().items()
    broker.client.mset({broker.key(name): msgspec.json.encode(each) for name, each in lists})
