"""Puts tasks on RQ's queues, and removes them. RQ calls a task a job."""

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


class TaskMessage(msgspec.Struct, frozen=True):
    """Holds one attempt at a task. Each new attempt has a new id."""

    id: str
    task: str
    payload: Any  # anything that JSON can hold
    description: str
    reply_to: str
    settings: str  # the digest of the settings that it must be done under
    entry: ledger.LedgerEntry


class PlainJob(rq.job.Job):
    """Treats an RQ job as data, so that whoever can write to Redis cannot make us run code."""

    def restore(self, raw_data: Any) -> None:
        """Load only the fields that name no callback."""
        harmless = (b"data", b"origin", b"description", b"status", b"created_at", b"enqueued_at")
        super().restore({field: raw_data[field] for field in harmless if field in raw_data})
        self.failure_ttl = _FAILURES_KEPT
        try:
            self._deserialize_data()  # type: ignore[no-untyped-call]
        except DeserializationError:
            self.func_name, self.instance, self.args, self.kwargs = "", None, (), {}

    @property
    def func(self) -> Any:
        """Refuse to import the function that the job names."""
        raise TypeError("only a podyard worker can run this job")


def rq_queue(broker: Broker, queue: str, client: Any = None) -> rq.Queue:
    """Return RQ's object for one of our work queues."""
    return rq.Queue(
        broker.queue_name(queue),
        connection=client or broker.client,
        job_class=PlainJob,
        serializer="json",
    )


class Sender:
    """Enqueues and removes tasks.

    It keeps RQ's queue objects, since a new one asks the server for its version.
    """

    def __init__(self, broker: Broker, queues: Iterable[str]) -> None:
        self._queues = {queue: rq_queue(broker, queue) for queue in queues}

    def send(self, broker: Broker, message: TaskMessage) -> None:
        """Enqueue a task and write its ledger entry, in one transaction."""
        with broker.client.pipeline() as transaction:
            transaction.multi()
            self._queues[message.entry.queue].enqueue_job(self._job(message), pipeline=transaction)
            transaction.hset(broker.key("ledger"), message.id, msgspec.json.encode(message.entry))
            transaction.execute()

    def record_failure(self, broker: Broker, message: TaskMessage, error: str) -> None:
        """Put a task in RQ's failed registry, for operators to inspect."""
        job = self._job(message)
        failed = self._queues[message.entry.queue].failed_job_registry
        with broker.client.pipeline() as transaction:
            job.set_status(JobStatus.FAILED, pipeline=transaction)
            failed.add(job, ttl=_FAILURES_KEPT, exc_string=error, pipeline=transaction)
            Result.create_failure(job, _FAILURES_KEPT, exc_string=error, pipeline=transaction)
            transaction.hset(job.key, "podyard_entry", msgspec.json.encode(message.entry))
            transaction.execute()
        for oldest in broker.client.zrange(failed.key, 0, -_MAX_FAILED - 1):
            broker.client.zrem(failed.key, oldest)
            self.drop(broker, oldest.decode())

    def drop(self, broker: Broker, task_id: str) -> None:
        """Remove every trace of a task, wherever a dead worker left it."""
        with suppress(NoSuchJobError, InvalidJobOperation, ValueError):  # it may go as we look
            PlainJob.fetch(task_id, broker.client, serializer="json").delete()
        with broker.client.pipeline() as transaction:
            ledger.erase(broker, transaction, task_id)
            transaction.delete(f"rq:results:{task_id}")
            for queue in self._queues.values():
                transaction.lrem(queue.key, 0, task_id)
                transaction.lrem(queue.intermediate_queue_key, 0, task_id)
            transaction.execute()

    def _job(self, message: TaskMessage) -> rq.job.Job:
        return self._queues[message.entry.queue].create_job(
            message.task,
            args=[message.payload],
            kwargs={"reply_to": message.reply_to, "settings": message.settings},
            description=message.description,
            job_id=message.id,
        )
