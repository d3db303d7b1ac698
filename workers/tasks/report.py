"""The task of the `report` queue writes events, and the condition that says why a pod waits."""

import asyncio

from podyard.kube import events, pods
from podyard.kube.errors import ApiError
from podyard.model.meta import Value
from podyard.workers.task import Task, WorkerContext


class Unscheduled(Value, frozen=True):
    """Holds the PodScheduled condition of a pod that cannot be scheduled."""

    reason: str
    message: str
    first: bool


class Report(Value, frozen=True):
    """Asks for an event to be written, and perhaps a condition first."""

    event: events.PodEvent
    condition: Unscheduled | None = None


class Unwritten(Value, frozen=True):
    """Says which report of a batch failed, and why."""

    index: int
    error: str
    transient: bool


async def write_all(context: WorkerContext, reports: list[Report]) -> list[Unwritten]:
    """Write the reports concurrently, and return the failures."""
    unwritten: list[Unwritten] = []
    shared_error: ApiError | None = None  # the rest would fare no better

    async def write(index: int, report: Report) -> None:
        nonlocal shared_error
        try:
            async with context.report_lanes.one(report.event.pod.namespace):
                if shared_error:
                    raise shared_error
                await _write(context, report)
        except ApiError as error:
            if error.is_about_us:
                shared_error = error
            if not error.outdated:  # the pod has moved on, and the report is no longer true
                unwritten.append(Unwritten(index, str(error), error.transient))

    await asyncio.gather(*(write(index, report) for index, report in enumerate(reports)))
    return unwritten


async def _write(context: WorkerContext, report: Report) -> None:
    if why := report.condition:
        await pods.mark_unscheduled(
            context.api, report.event.pod, why.reason, why.message, why.first
        )
    await events.record(context.api, report.event, context.settings.scheduler_name)


REPORT = Task("report", "report", write_all, list[Report], list[Unwritten], deadline=120.0)
