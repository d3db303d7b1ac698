"""Putting jobs on RQ's queues, and taking them off again."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
import rq
from rq.exceptions import DeserializationError, InvalidJobOperation, NoSuchJobError
from rq.job import JobStatus
from rq.results import Result

from podyard.broker import ledger
from podyard.broker.connection import Broker

_FAILURES_KEPT = 7 * 24 * 3600
_MAX_FAILED = 1000


class Order(msgspec.Struct, frozen=True):
    """One sending of some work. Sending it again takes a new id."""

    id: str
    task: str
    payload: Any  # anything that JSON can hold
    description: str
    reply_to: str
    settings: str  # the digest of the settings that it must be done under
    entry: ledger.Entry


class PlainJob(rq.job.Job):
    """A job that is only data: whoever can write to Redis cannot make us import or call by name."""

    def restore(self, raw_data: Any) -> None:
        harmless = (b"data", b"origin", b"description", b"status", b"created_at", b"enqueued_at")
        super().restore({field: raw_data[field] for field in harmless if field in raw_data})
        self.failure_ttl = _FAILURES_KEPT
        try:
            self._deserialize_data()  # type: ignore[no-untyped-call]
        except DeserializationError:
            self.func_name, self.instance, self.args, self.kwargs = "", None, (), {}

    @property
    def func(self) -> Any:
        raise TypeError("only a podyard worker can run this job")


def rq_queue(store: Broker, queue: str, client: Any = None) -> rq.Queue:
    return rq.Queue(
        store.queue_name(queue),
        connection=client or store.client,
        job_class=PlainJob,
        serializer="json",
    )


class Sender:
    """It keeps RQ's queue objects, since a new one asks the server for its version."""

    def __init__(self, store: Broker, queues: Iterable[str]) -> None:
        self._queues = {queue: rq_queue(store, queue) for queue in queues}

    def send(self, store: Broker, order: Order) -> None:
        with store.client.pipeline() as transaction:
            transaction.multi()
            self._queues[order.entry.queue].enqueue_job(self._job(order), pipeline=transaction)
            transaction.hset(store.key("ledger"), order.id, msgspec.json.encode(order.entry))
            transaction.execute()

    def bury(self, store: Broker, order: Order, error: str) -> None:
        """Leave it in RQ's failed registry, for people to look at."""
        job = self._job(order)
        failed = self._queues[order.entry.queue].failed_job_registry
        with store.client.pipeline() as transaction:
            job.set_status(JobStatus.FAILED, pipeline=transaction)
            failed.add(job, ttl=_FAILURES_KEPT, exc_string=error, pipeline=transaction)
            Result.create_failure(job, _FAILURES_KEPT, exc_string=error, pipeline=transaction)
            transaction.hset(job.key, "podyard_entry", msgspec.json.encode(order.entry))
            transaction.execute()
        for oldest in store.client.zrange(failed.key, 0, -_MAX_FAILED - 1):
            store.client.zrem(failed.key, oldest)
            self.drop(store, oldest.decode())

    def drop(self, store: Broker, job_id: str) -> None:
        """Remove every trace of a job, wherever a dead worker left it."""
        with suppress(NoSuchJobError, InvalidJobOperation, ValueError):  # it may go as we look
            PlainJob.fetch(job_id, store.client, serializer="json").delete()
        with store.client.pipeline() as transaction:
            ledger.erase(store, transaction, job_id)
            transaction.delete(f"rq:results:{job_id}")
            for queue in self._queues.values():
                transaction.lrem(queue.key, 0, job_id)
                transaction.lrem(queue.intermediate_queue_key, 0, job_id)
            transaction.execute()

    def _job(self, order: Order) -> rq.job.Job:
        return self._queues[order.entry.queue].create_job(
            order.task,
            args=[order.payload],
            kwargs={"reply_to": order.reply_to, "settings": order.settings},
            description=order.description,
            job_id=order.id,
        )
