"""How a supervisor tells the workers that nobody waits for a job's answer any more."""

from podyard.broker.connection import Broker

_KEPT_SECONDS = 60


def withdraw(store: Broker, ticket: str) -> None:
    store.client.set(store.key(f"withdrawn:{ticket}"), 1, ex=_KEPT_SECONDS)


def is_withdrawn(store: Broker, ticket: str) -> bool:
    return bool(store.client.exists(store.key(f"withdrawn:{ticket}")))
