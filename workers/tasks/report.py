"""The `report` queue: events, and the condition that says why a pod waits."""

import asyncio

from podyard.kube import events, pods
from podyard.kube.errors import ApiError
from podyard.model.meta import Value
from podyard.workers.task import Context, Task


class Unscheduled(Value, frozen=True):
    reason: str
    message: str
    first: bool


class Report(Value, frozen=True):
    event: events.PodEvent
    condition: Unscheduled | None = None


class Unwritten(Value, frozen=True):
    index: int
    error: str
    transient: bool


async def write_all(context: Context, reports: list[Report]) -> list[Unwritten]:
    unwritten: list[Unwritten] = []
    turned_away: ApiError | None = None  # the rest would fare no better

    async def write(index: int, report: Report) -> None:
        nonlocal turned_away
        try:
            async with context.report_lanes.one(report.event.pod.namespace):
                if turned_away:
                    raise turned_away
                await _write(context, report)
        except ApiError as error:
            if error.is_about_us:
                turned_away = error
            if not error.outdated:  # the pod has moved on, and the report is no longer true
                unwritten.append(Unwritten(index, str(error), error.transient))

    await asyncio.gather(*(write(index, report) for index, report in enumerate(reports)))
    return unwritten


async def _write(context: Context, report: Report) -> None:
    if why := report.condition:
        await pods.mark_unscheduled(
            context.api, report.event.pod, why.reason, why.message, why.first
        )
    await events.record(context.api, report.event, context.settings.scheduler_name)


REPORT = Task("report", "report", write_all, list[Report], list[Unwritten], deadline=120.0)
