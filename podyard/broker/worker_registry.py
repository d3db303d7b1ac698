"""Tracks which worker processes are alive by their heartbeats, and adds up their counters."""

from collections.abc import Iterable, Mapping

import msgspec

from podyard.broker.connection import Broker, check_identity, seconds
from podyard.broker.ledger import parse

BEAT_SECONDS = 2.0
SILENT_SECONDS = 8.0  # after so long with no heartbeat, a worker is taken for dead


class Heartbeat(msgspec.Struct, frozen=True):
    """Holds a worker's latest heartbeat."""

    beat: float  # by Redis's clock
    settings: str
    leaving: bool = False  # it finishes what it has and takes no more


class Series(msgspec.Struct, frozen=True):
    """Names one counter with one set of labels."""

    name: str
    help: str
    labels: tuple[tuple[str, str], ...] = ()


class WorkerRegistry(msgspec.Struct, frozen=True):
    """Lists the workers whose heartbeats are recent, and those that have fallen silent."""

    alive: dict[str, Heartbeat]
    silent: list[str]


def beat(
    broker: Broker, worker: str, settings: str, leaving: bool, counts: Mapping[Series, float]
) -> str | None:
    """Write a worker's heartbeat and add its counts.

    Return the digest of the leader's settings, or None until a leader has written it.
    """
    if not check_identity(broker):
        return None
    heartbeat = Heartbeat(seconds(broker.client.time()), settings, leaving)
    with broker.client.pipeline() as transaction:
        transaction.get(broker.key("settings"))
        transaction.hset(broker.key("workers"), worker, msgspec.json.encode(heartbeat))
        for series, amount in counts.items():
            transaction.hincrbyfloat(broker.key("metrics"), msgspec.json.encode(series), amount)
        leader_digest = transaction.execute()[0]
    return leader_digest.decode(errors="replace") if leader_digest else None


def publish_settings(broker: Broker, digest: str) -> None:
    """Store the digest of the leader's settings, which a worker's must match."""
    broker.client.set(broker.key("settings"), digest)


def read(broker: Broker) -> WorkerRegistry:
    """Return the registered workers, judged by Redis's clock."""
    with broker.client.pipeline() as transaction:
        time, found = transaction.time().hgetall(broker.key("workers")).execute()
    heartbeats = {
        name.decode(errors="replace"): parse(text, Heartbeat) for name, text in found.items()
    }
    alive = {
        name: heartbeat
        for name, heartbeat in heartbeats.items()
        if heartbeat and seconds(time) - heartbeat.beat < SILENT_SECONDS
    }
    return WorkerRegistry(alive, sorted(heartbeats.keys() - alive.keys()))


def unregister(broker: Broker, worker: str, queues: Iterable[str]) -> None:
    """Remove a worker from our registry and RQ's. One that was only frozen registers again."""
    with broker.client.pipeline() as transaction:
        transaction.hdel(broker.key("workers"), worker)
        for queue in queues:
            key = f"rq:worker:{worker}.{queue}"
            transaction.delete(key).srem("rq:workers", key)
            transaction.srem(f"rq:workers:{broker.queue_name(queue)}", key)
        transaction.execute()


def counts(broker: Broker) -> dict[Series, float]:
    """Return each counter's total over all workers."""
    found = broker.client.hgetall(broker.key("metrics"))
    return {series: float(n) for text, n in found.items() if (series := parse(text, Series))}
