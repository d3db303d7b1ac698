"""The record of work that has been sent and not yet answered.

An entry is written with its job, marked when a worker takes it, and removed with the reply, each
in one transaction. It is only a hint: the supervisor can send everything in it again.
"""

import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from podyard.broker.connection import Broker, seconds

T = TypeVar("T")

_REPLIES_KEPT = 60  # seconds; only a dead supervisor leaves them so long


class PodRef(msgspec.Struct, frozen=True, omit_defaults=True):
    uid: str
    name: str  # namespace/name
    node: str = ""  # where it is being bound


class Entry(msgspec.Struct, frozen=True):
    queue: str
    pods: tuple[PodRef, ...]
    failures: int
    sent: float = 0.0  # by the supervisor's clock


class Taken(msgspec.Struct, frozen=True):
    worker: str
    at: float


class Reply(msgspec.Struct, frozen=True):
    job: str
    result: Any = None
    error: str | None = None


class Snapshot(msgspec.Struct, frozen=True):
    now: float
    entries: dict[str, Entry | None]  # None if it does not parse
    taken: dict[str, Taken | None]
    queued: dict[str, list[str]]  # job ids, by queue

    def oldest_seconds(self, queue: str) -> float | None:
        """How long the first in line has waited. Ask on the supervisor that sent it."""
        entries = filter(None, map(self.entries.get, self.queued[queue]))
        return next((round(max(time.time() - entry.sent, 0), 1) for entry in entries), None)


def take(store: Broker, job: str, worker: str) -> None:
    taken = Taken(worker, seconds(store.client.time()))
    store.client.hset(store.key("taken"), job, msgspec.json.encode(taken))


def disown(store: Broker, worker: str, in_hand: Callable[[str], bool]) -> None:
    """Unmark the jobs that the ledger says a worker has, and that it has not.

    A replica that was promoted may have seen a job taken and missed its reply. The supervisor
    would wait for that job until its deadline.
    """
    for job, text in store.client.hgetall(store.key("taken")).items():
        taken = parse(text, Taken)
        if taken and taken.worker == worker and not in_hand(_text(job)):
            store.client.hdel(store.key("taken"), job)


def settle(store: Broker, reply_to: str, reply: Reply) -> None:
    replies = store.key(f"replies:{reply_to}")
    with store.client.pipeline() as transaction:
        erase(store, transaction, reply.job)
        transaction.rpush(replies, msgspec.json.encode(reply))
        transaction.expire(replies, _REPLIES_KEPT)
        transaction.execute()


def erase(store: Broker, transaction: Any, job: str) -> None:
    transaction.hdel(store.key("ledger"), job)
    transaction.hdel(store.key("taken"), job)


def next_replies(store: Broker, reply_to: str) -> list[Reply]:
    """Wait up to a second for some."""
    key = store.key(f"replies:{reply_to}")
    first = store.client.blpop([key], timeout=1)
    found = [first[1], *(store.client.lpop(key, 256) or ())] if first else []
    return [reply for text in found if (reply := parse(text, Reply))]


def snapshot(store: Broker, queues: Iterable[str]) -> Snapshot:
    names = list(queues)
    with store.client.pipeline() as transaction:
        transaction.time().hgetall(store.key("ledger")).hgetall(store.key("taken"))
        for queue in names:
            transaction.lrange(f"rq:queue:{store.queue_name(queue)}", 0, -1)
        now, entries, taken, *lists = transaction.execute()
    return Snapshot(
        seconds(now),
        {_text(job): parse(value, Entry) for job, value in entries.items()},
        {_text(job): parse(value, Taken) for job, value in taken.items()},
        {queue: [_text(job) for job in jobs] for queue, jobs in zip(names, lists, strict=True)},
    )


def parse(text: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(text, type=kind)
    except ValueError:
        return None


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")
