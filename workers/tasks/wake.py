"""The task, on the `bind` queue, that prompts kube-scheduler to try pods again."""

import asyncio

from podyard.kube import pods
from podyard.kube.errors import ApiError
from podyard.model.meta import Value
from podyard.workers.task import Task, WorkerContext


class WakeRequest(Value, frozen=True):
    """Asks for one pod to be changed so that kube-scheduler tries it again."""

    pod: pods.Target
    node: str  # to nominate; empty to end a nomination


async def wake_all(context: WorkerContext, calls: list[WakeRequest]) -> list[str]:
    """Write to each pod, and return the UIDs of those whose write is worth another try."""
    missed: list[str] = []

    async def wake(call: WakeRequest) -> None:
        try:
            async with context.bind_lanes.one(call.pod.namespace):
                await pods.request_retry(context.api, call.pod, call.node)
        except ApiError as error:
            if error.outdated or error.transient:
                missed.append(call.pod.uid)

    await asyncio.gather(*map(wake, calls))
    return missed


WAKE = Task("wake", "bind", wake_all, list[WakeRequest], list[str])
