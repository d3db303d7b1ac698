"""A sign that some worker is still at a long piece of work. It fades unless it is renewed."""

from podyard.broker.connection import Broker

EVERY_SECONDS = 0.5
_FADES_AFTER_MS = 3000


def renew(store: Broker, work: str) -> None:
    store.client.set(store.key(f"pulse:{work}"), 1, px=_FADES_AFTER_MS)


def felt(store: Broker, work: str) -> bool:
    return bool(store.client.exists(store.key(f"pulse:{work}")))
