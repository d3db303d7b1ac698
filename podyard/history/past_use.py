"""Stores the past use of shares and users, from which the next leader goes on."""

import msgspec

from podyard.broker.connection import Broker
from podyard.broker.ledger import parse
from podyard.scheduler.values.past_use import PastUseRecord

_KEY = "shares:past-use"


def read(broker: Broker) -> PastUseRecord | None:
    """Return the stored record, or None if there is none that can be read."""
    text = broker.client.get(broker.key(_KEY))
    return parse(text, PastUseRecord) if text else None


def write(broker: Broker, record: PastUseRecord) -> None:
    """Replace the stored record."""
    broker.client.set(broker.key(_KEY), msgspec.json.encode(record))
