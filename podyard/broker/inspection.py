"""Looking at the queues. Unlike RQ's own tools, which sweep as they read, this changes nothing."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec
from rq.exceptions import InvalidJobOperation, NoSuchJobError

from podyard.broker import ledger, worker_registry
from podyard.broker.connection import Broker
from podyard.broker.jobs import PlainJob, rq_queue
from podyard.model.meta import Wire

State = Literal["queued", "running", "failed"]


class QueueRow(Wire, frozen=True):
    name: str
    queued: int
    running: int
    failed: int
    oldest_seconds: float | None  # the age of the first in line


class WorkerRow(Wire, frozen=True):
    name: str
    beat_seconds: float  # since its last beat
    state: str
    running: int


class Overview(Wire, frozen=True):
    queues: list[QueueRow]
    workers: list[WorkerRow]


class JobRow(Wire, frozen=True):
    id: str
    queue: str
    state: State
    pods: list[str]
    worker: str | None = None
    failures: int = 0
    description: str | None = None
    error: str | None = None


class JobDetail(JobRow, frozen=True):
    payload: Any = None


def overview(store: Broker, queues: Sequence[str], settings: str) -> Overview:
    found = ledger.snapshot(store, queues)
    running = [job for job in _open_jobs(found) if job.state == "running"]
    rows = [
        QueueRow(
            store.queue_name(queue),
            len(waiting),
            sum(job.queue == queue for job in running),
            store.client.zcard(_failed_key(store, queue)),
            found.oldest_seconds(queue),
        )
        for queue, waiting in found.queued.items()
    ]
    workers = [
        WorkerRow(
            name,
            round(max(found.now - member.beat, 0), 1),
            "leaving"
            if member.leaving
            else "ready"
            if member.settings == settings
            else "other settings",
            sum(job.worker == name for job in running),
        )
        for name, member in sorted(worker_registry.read(store).alive.items())
    ]
    return Overview(rows, workers)


def jobs(store: Broker, queues: Sequence[str]) -> list[JobRow]:
    failed = [
        row
        for queue in queues
        for job in store.client.zrange(_failed_key(store, queue), 0, -1)
        if (row := _failed_job(store, queue, job.decode(errors="replace")))
    ]
    return [*_open_jobs(ledger.snapshot(store, queues)), *failed]


def detail(store: Broker, row: JobRow) -> JobDetail:
    """A job that has run for a while has left RQ's hands, and has no payload to show."""
    job = _fetch(store, row.id)
    fields = msgspec.structs.asdict(row)
    if job:
        fields |= {"description": job.description, "payload": next(iter(job.args), None)}
    return JobDetail(**fields)


def retry(store: Broker, row: JobRow) -> None:
    """It runs once more as written. Its writes are conditional, so a stale one does nothing."""
    with suppress(InvalidJobOperation, NoSuchJobError):  # someone else has just dealt with it
        rq_queue(store, row.queue).failed_job_registry.requeue(row.id)
        store.client.delete(f"rq:results:{row.id}")


def _open_jobs(found: ledger.Snapshot) -> list[JobRow]:
    rows = []
    for job, entry in found.entries.items():
        if entry:
            taken = found.taken.get(job)
            state: State = "running" if taken else "queued"
            pods = [pod.name for pod in entry.pods]
            rows.append(
                JobRow(
                    job, entry.queue, state, pods, taken.worker if taken else None, entry.failures
                )
            )
    return rows


def _failed_job(store: Broker, queue: str, job_id: str) -> JobRow | None:
    job = _fetch(store, job_id)
    if job is None:
        return None
    entry = ledger.parse(store.client.hget(job.key, "podyard_entry") or b"", ledger.Entry)
    result = job.latest_result()
    return JobRow(
        job_id,
        queue,
        "failed",
        [pod.name for pod in entry.pods] if entry else [],
        failures=entry.failures + 1 if entry else 0,
        error=result.exc_string if result else None,
    )


def _fetch(store: Broker, job_id: str) -> Any:
    try:
        return PlainJob.fetch(job_id, store.client, serializer="json")
    except (NoSuchJobError, ValueError):
        return None


def _failed_key(store: Broker, queue: str) -> str:
    return f"rq:failed:{store.queue_name(queue)}"
