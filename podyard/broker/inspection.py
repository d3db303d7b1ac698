"""Reads the work queues for operators. Unlike RQ's own tools, it does not clean up as it reads."""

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
    """Counts one work queue's tasks by state."""

    name: str
    queued: int
    running: int
    failed: int
    oldest_seconds: float | None  # the age of the task at its head


class WorkerRow(Wire, frozen=True):
    """Describes one worker process."""

    name: str
    beat_seconds: float  # since its last heartbeat
    state: str
    running: int


class Overview(Wire, frozen=True):
    """Lists the work queues and the workers, as `podyard queues` shows them."""

    queues: list[QueueRow]
    workers: list[WorkerRow]


class TaskRow(Wire, frozen=True):
    """Describes one task that is queued, running or failed."""

    id: str
    queue: str
    state: State
    pods: list[str]
    worker: str | None = None
    failures: int = 0
    description: str | None = None
    error: str | None = None


class TaskDetail(TaskRow, frozen=True):
    """Describes one task together with its payload."""

    payload: Any = None


def overview(broker: Broker, queues: Sequence[str], settings: str) -> Overview:
    """Return the state of every work queue and worker. `settings` is the leader's digest."""
    found = ledger.snapshot(broker, queues)
    running = [task for task in _open_tasks(found) if task.state == "running"]
    rows = [
        QueueRow(
            broker.queue_name(queue),
            len(waiting),
            sum(task.queue == queue for task in running),
            broker.client.zcard(_failed_key(broker, queue)),
            found.oldest_seconds(queue),
        )
        for queue, waiting in found.queued.items()
    ]
    workers = [
        WorkerRow(
            name,
            round(max(found.now - heartbeat.beat, 0), 1),
            _state_of(heartbeat, settings),
            sum(task.worker == name for task in running),
        )
        for name, heartbeat in sorted(worker_registry.read(broker).alive.items())
    ]
    return Overview(rows, workers)


def tasks(broker: Broker, queues: Sequence[str]) -> list[TaskRow]:
    """Return every task that is queued, running or failed."""
    failed = [
        row
        for queue in queues
        for job in broker.client.zrange(_failed_key(broker, queue), 0, -1)
        if (row := _failed_task(broker, queue, job.decode(errors="replace")))
    ]
    return [*_open_tasks(ledger.snapshot(broker, queues)), *failed]


def detail(broker: Broker, row: TaskRow) -> TaskDetail:
    """Return a task with its payload.

    RQ no longer has the payload of a task that has run for a while.
    """
    job = _fetch(broker, row.id)
    fields = msgspec.structs.asdict(row)
    if job:
        fields |= {"description": job.description, "payload": next(iter(job.args), None)}
    return TaskDetail(**fields)


def retry(broker: Broker, row: TaskRow) -> None:
    """Queue a failed task once more, unchanged.

    Its writes are conditional, so a stale one does nothing.
    """
    with suppress(InvalidJobOperation, NoSuchJobError):  # someone else has just dealt with it
        rq_queue(broker, row.queue).failed_job_registry.requeue(row.id)
        broker.client.delete(f"rq:results:{row.id}")


def _state_of(worker: worker_registry.Heartbeat, settings: str) -> str:
    if worker.leaving:
        return "leaving"
    return "ready" if worker.settings == settings else "other settings"


def _open_tasks(found: ledger.Snapshot) -> list[TaskRow]:
    rows = []
    for task_id, entry in found.entries.items():
        if entry:
            taken = found.taken.get(task_id)
            state: State = "running" if taken else "queued"
            pods = [pod.name for pod in entry.pods]
            worker = taken.worker if taken else None
            rows.append(TaskRow(task_id, entry.queue, state, pods, worker, entry.failures))
    return rows


def _failed_task(broker: Broker, queue: str, task_id: str) -> TaskRow | None:
    job = _fetch(broker, task_id)
    if job is None:
        return None
    entry = ledger.parse(broker.client.hget(job.key, "podyard_entry") or b"", ledger.LedgerEntry)
    result = job.latest_result()
    return TaskRow(
        task_id,
        queue,
        "failed",
        [pod.name for pod in entry.pods] if entry else [],
        failures=entry.failures + 1 if entry else 0,
        error=result.exc_string if result else None,
    )


def _fetch(broker: Broker, task_id: str) -> Any:
    try:
        return PlainJob.fetch(task_id, broker.client, serializer="json")
    except (NoSuchJobError, ValueError):
        return None


def _failed_key(broker: Broker, queue: str) -> str:
    return f"rq:failed:{broker.queue_name(queue)}"
