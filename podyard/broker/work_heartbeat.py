"""A heartbeat for one long piece of work, which shows other workers that it is still under way."""

from podyard.broker.connection import Broker

EVERY_SECONDS = 0.5
_EXPIRES_AFTER_MS = 3000


def renew(broker: Broker, work: str) -> None:
    """Record that the work is under way. The record expires unless it is renewed."""
    broker.client.set(broker.key(f"pulse:{work}"), 1, px=_EXPIRES_AFTER_MS)


def is_alive(broker: Broker, work: str) -> bool:
    """Return whether some worker has renewed the work's heartbeat lately."""
    return bool(broker.client.exists(broker.key(f"pulse:{work}")))
