"""Runs one RQ worker on one work queue, as a thread of a worker process."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec
import rq
from rq import worker_registration
from rq.exceptions import NoSuchJobError
from rq.job import Job
from rq.utils import now
from rq.worker import WorkerStatus

from podyard.broker import ledger
from podyard.broker.connection import Broker, RedisDown, blocking_pop
from podyard.broker.jobs import PlainJob, rq_queue
from podyard.logs import Log

log = Log(__name__)

_POLL_SECONDS = 10  # long, so that an idle worker costs next to nothing
_ANNOUNCE_SECONDS = 5.0
_LISTED_SECONDS = 30
_RECONNECT_SECONDS = 0.25


class Delivery(msgspec.Struct, frozen=True):
    """Holds a task as a worker receives it."""

    id: str
    task: str
    payload: Any
    reply_to: str
    settings: str


class Listener(threading.Thread):
    """Passes each task to `handle`, which must settle it and then remove it from `running`."""

    def __init__(
        self, broker: Broker, queue: str, worker: str, handle: Callable[[Delivery], None]
    ) -> None:
        super().__init__(name=f"{worker}.{queue}", daemon=True)
        self.accepting = threading.Event()
        self.stopping = threading.Event()
        self.interrupt_key = broker.key(f"bell:{self.name}")  # it waits on this list too
        self.running: set[str] = set()  # ids of the tasks that it has taken and not yet settled
        self._broker, self._queue, self._worker, self._handle = broker, queue, worker, handle

    def run(self) -> None:
        """Take tasks while `accepting` is set, and reconnect after errors, until told to stop."""
        while not self.stopping.is_set():
            if self.accepting.wait(_RECONNECT_SECONDS):
                try:
                    # A client of its own, because RQ names the connection after the worker.
                    with self._broker.faults(), self._broker.new_client() as client:
                        _Worker(self, rq_queue(self._broker, self._queue, client)).work()
                except RedisDown:
                    pass  # the heartbeat reports an outage
                except Exception:  # a live process must not lose a queue's listener
                    log.exception("cannot take a job", queue=self._queue)
                self.stopping.wait(_RECONNECT_SECONDS)

    def deliver(self, job: Job) -> None:
        """Record that this worker has taken the task, and pass it on."""
        try:
            fields = {"id": job.id, "task": job.func_name, "payload": job.args[0], **job.kwargs}
            delivery = msgspec.convert(fields, Delivery)
        except (LookupError, TypeError, ValueError):
            log.warning("dropping a job that podyard did not write", job=job.id, queue=self._queue)
            return
        self.running.add(job.id)
        try:
            ledger.take(self._broker, job.id, self._worker)
        except Exception:
            self.running.discard(job.id)
            raise
        self._handle(delivery)


def interrupt(broker: Broker, listeners: Iterable[Listener]) -> None:
    """Interrupt the listeners' waits, so that they see a change of `accepting` or `stopping`."""
    with broker.client.pipeline() as transaction:
        for listener in listeners:
            transaction.rpush(listener.interrupt_key, "")
            transaction.expire(listener.interrupt_key, _POLL_SECONDS)
        transaction.execute()


class _Worker(rq.SimpleWorker):
    """Keeps RQ's records, so that RQ's tools show our work.

    It leaves out RQ's signals and time limits, which need the main thread, and RQ's recovery, which
    takes minutes and which the supervisor does instead. Nor does it keep RQ's record of a started
    job, which only that recovery needs and which costs more than a bind.
    """

    def __init__(self, listener: Listener, queue: rq.Queue) -> None:
        super().__init__(
            [queue],
            name=listener.name,
            connection=queue.connection,
            job_class=PlainJob,
            serializer="json",
            worker_ttl=_LISTED_SECONDS,
        )
        self._listener = listener
        self._announced = 0.0

    @property
    def connection_timeout(self) -> int:
        """Return 0, since RQ would raise the client's timeout to this for every call."""
        return 0

    def work(self, *_: Any, **__: Any) -> bool:
        """Take tasks until the listener stops accepting them."""
        self.birth_date = self.last_heartbeat = now()
        while self._listener.accepting.is_set() and not self._listener.stopping.is_set():
            self._announce()
            with suppress(NoSuchJobError, ValueError):  # the job cannot be read
                self._work_once(self.queues[0])
        self.register_death()  # type: ignore[no-untyped-call]
        return True

    def _work_once(self, queue: rq.Queue) -> None:
        found = blocking_pop(
            self.connection, [self._listener.interrupt_key, queue.key], _POLL_SECONDS
        )
        if found and found[0] == queue.key:
            job = PlainJob.fetch(found[1].decode(), self.connection, self.serializer)
            self.execute_job(job, queue)

    def execute_job(self, job: Job, queue: rq.Queue) -> None:
        """Hand the task to the listener, and remove it from RQ."""
        began = now()
        self._listener.deliver(job)
        with self.connection.pipeline() as transaction:
            self.increment_successful_job_count(transaction)
            self.increment_total_working_time(now() - began, transaction)
            transaction.delete(job.key)  # the reply holds the result
            transaction.execute()

    def _announce(self) -> None:
        """Register, and again now and then, since Redis may have been flushed."""
        if time.monotonic() - self._announced < _ANNOUNCE_SECONDS:
            return
        self._announced = time.monotonic()
        self.last_heartbeat = now()
        with self.connection.pipeline() as transaction:
            transaction.hset(self.key, mapping=self.serialize())
            transaction.hdel(self.key, "death")
            transaction.expire(self.key, _LISTED_SECONDS)
            self.set_state(WorkerStatus.IDLE, transaction)
            worker_registration.register(self, transaction)
            transaction.sadd(rq.Queue.redis_queues_keys, self.queues[0].key)
            transaction.execute()
