"""Tells the workers that nobody waits for a task's answer any more."""

from podyard.broker.connection import Broker

_KEPT_SECONDS = 60


def cancel(broker: Broker, ticket: str) -> None:
    """Record that the task with this ticket is cancelled."""
    broker.client.set(broker.key(f"withdrawn:{ticket}"), 1, ex=_KEPT_SECONDS)


def is_cancelled(broker: Broker, ticket: str) -> bool:
    """Return whether the task with this ticket is cancelled."""
    return bool(broker.client.exists(broker.key(f"withdrawn:{ticket}")))
