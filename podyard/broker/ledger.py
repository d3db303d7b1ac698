"""The dispatch ledger records the tasks that have been sent and not yet answered.

An entry is written with its task, marked when a worker takes it, and removed with the reply, each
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
    """Names a pod that a task is about."""

    uid: str
    name: str  # namespace/name
    node: str = ""  # where it is being bound


class LedgerEntry(msgspec.Struct, frozen=True):
    """Records that a task was sent."""

    queue: str
    pods: tuple[PodRef, ...]
    failures: int
    sent: float = 0.0  # by the supervisor's clock


class Taken(msgspec.Struct, frozen=True):
    """Records which worker took a task, and when by Redis's clock."""

    worker: str
    at: float


class Reply(msgspec.Struct, frozen=True):
    """Carries a task's result or error back to the supervisor."""

    job: str  # the task's id
    result: Any = None
    error: str | None = None


class Snapshot(msgspec.Struct, frozen=True):
    """Holds the ledger and the work queues as they were at one instant."""

    now: float
    entries: dict[str, LedgerEntry | None]  # None if it does not parse
    taken: dict[str, Taken | None]
    queued: dict[str, list[str]]  # task ids, by queue

    def oldest_seconds(self, queue: str) -> float | None:
        """Return how long the queue's first task has waited.

        It is right only on the supervisor that sent the task.
        """
        entries = filter(None, map(self.entries.get, self.queued[queue]))
        return next((round(max(time.time() - entry.sent, 0), 1) for entry in entries), None)


def take(broker: Broker, task_id: str, worker: str) -> None:
    """Record that the worker has taken the task."""
    taken = Taken(worker, seconds(broker.client.time()))
    broker.client.hset(broker.key("taken"), task_id, msgspec.json.encode(taken))


def disown(broker: Broker, worker: str, is_running: Callable[[str], bool]) -> None:
    """Unmark the tasks that the ledger says a worker has, and that it has not.

    A replica that was promoted may have seen a task taken and missed its reply. The supervisor
    would wait for that task until its deadline.
    """
    for task_id, text in broker.client.hgetall(broker.key("taken")).items():
        taken = parse(text, Taken)
        if taken and taken.worker == worker and not is_running(_text(task_id)):
            broker.client.hdel(broker.key("taken"), task_id)


def settle(broker: Broker, reply_to: str, reply: Reply) -> None:
    """Remove a task from the ledger and send its reply, in one transaction."""
    replies = broker.key(f"replies:{reply_to}")
    with broker.client.pipeline() as transaction:
        erase(broker, transaction, reply.job)
        transaction.rpush(replies, msgspec.json.encode(reply))
        transaction.expire(replies, _REPLIES_KEPT)
        transaction.execute()


def erase(broker: Broker, transaction: Any, task_id: str) -> None:
    """Add the removal of a task's ledger entry to a transaction."""
    transaction.hdel(broker.key("ledger"), task_id)
    transaction.hdel(broker.key("taken"), task_id)


def next_replies(broker: Broker, reply_to: str) -> list[Reply]:
    """Return the replies for one supervisor, waiting up to a second for the first."""
    key = broker.key(f"replies:{reply_to}")
    first = broker.client.blpop([key], timeout=1)
    found = [first[1], *(broker.client.lpop(key, 256) or ())] if first else []
    return [reply for text in found if (reply := parse(text, Reply))]


def snapshot(broker: Broker, queues: Iterable[str]) -> Snapshot:
    """Read the ledger and these work queues in one transaction."""
    names = list(queues)
    with broker.client.pipeline() as transaction:
        transaction.time().hgetall(broker.key("ledger")).hgetall(broker.key("taken"))
        for queue in names:
            transaction.lrange(f"rq:queue:{broker.queue_name(queue)}", 0, -1)
        now, entries, taken, *lists = transaction.execute()
    return Snapshot(
        seconds(now),
        {_text(task_id): parse(value, LedgerEntry) for task_id, value in entries.items()},
        {_text(task_id): parse(value, Taken) for task_id, value in taken.items()},
        {
            queue: [_text(task_id) for task_id in ids]
            for queue, ids in zip(names, lists, strict=True)
        },
    )


def parse(text: bytes, kind: type[T]) -> T | None:
    """Return the value that stored JSON holds, or None if it is not of this type."""
    try:
        return msgspec.json.decode(text, type=kind)
    except ValueError:
        return None


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")
