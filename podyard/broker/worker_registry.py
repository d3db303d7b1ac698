"""Which worker processes are alive, by their beats, and the counts that they report."""

from collections.abc import Iterable, Mapping

import msgspec

from podyard.broker.connection import Broker, check_identity, seconds
from podyard.broker.ledger import parse

BEAT_SECONDS = 2.0
SILENT_SECONDS = 8.0  # after so long with no beat, a worker is taken for dead


class Member(msgspec.Struct, frozen=True):
    beat: float  # by Redis's clock
    settings: str
    leaving: bool = False  # it finishes what it has and takes no more


class Series(msgspec.Struct, frozen=True):
    """One counter with one set of labels."""

    name: str
    help: str
    labels: tuple[tuple[str, str], ...] = ()


class WorkerRegistry(msgspec.Struct, frozen=True):
    alive: dict[str, Member]
    silent: list[str]


def beat(
    store: Broker, worker: str, settings: str, leaving: bool, counts: Mapping[Series, float]
) -> str | None:
    """The digest of the leader's settings, or None until a leader has written it."""
    if not check_identity(store):
        return None
    member = Member(seconds(store.client.time()), settings, leaving)
    with store.client.pipeline() as transaction:
        transaction.get(store.key("settings"))
        transaction.hset(store.key("workers"), worker, msgspec.json.encode(member))
        for series, amount in counts.items():
            transaction.hincrbyfloat(store.key("metrics"), msgspec.json.encode(series), amount)
        leaders = transaction.execute()[0]
    return leaders.decode(errors="replace") if leaders else None


def publish_settings(store: Broker, digest: str) -> None:
    store.client.set(store.key("settings"), digest)


def read(store: Broker) -> WorkerRegistry:
    with store.client.pipeline() as transaction:
        time, found = transaction.time().hgetall(store.key("workers")).execute()
    members = {name.decode(errors="replace"): parse(text, Member) for name, text in found.items()}
    alive = {
        name: member
        for name, member in members.items()
        if member and seconds(time) - member.beat < SILENT_SECONDS
    }
    return WorkerRegistry(alive, sorted(members.keys() - alive.keys()))


def strike(store: Broker, worker: str, queues: Iterable[str]) -> None:
    """Take a worker off our list and RQ's. One that was only frozen puts itself back."""
    with store.client.pipeline() as transaction:
        transaction.hdel(store.key("workers"), worker)
        for queue in queues:
            key = f"rq:worker:{worker}.{queue}"
            transaction.delete(key).srem("rq:workers", key)
            transaction.srem(f"rq:workers:{store.queue_name(queue)}", key)
        transaction.execute()


def counts(store: Broker) -> dict[Series, float]:
    found = store.client.hgetall(store.key("metrics"))
    return {series: float(n) for text, n in found.items() if (series := parse(text, Series))}
