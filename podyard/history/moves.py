"""Stores the last hour's moves, so that the next leader keeps their places and the rate limit."""

from collections.abc import Sequence

import msgspec

from podyard.broker.connection import Broker
from podyard.broker.ledger import parse
from podyard.scheduler.values.move import Move

_KEY = "moves"


def read(broker: Broker) -> list[Move]:
    """Return the stored moves, or none if they cannot be read."""
    text = broker.client.get(broker.key(_KEY))
    return (parse(text, list[Move]) if text else None) or []


def write(broker: Broker, moves: Sequence[Move]) -> None:
    """Replace the stored moves."""
    broker.client.set(broker.key(_KEY), msgspec.json.encode(moves))
