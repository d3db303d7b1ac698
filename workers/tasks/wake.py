"""On the `bind` queue: prompting kube-scheduler to try pods again."""

import asyncio

from podyard.kube import pods
from podyard.kube.errors import ApiError
from podyard.model.meta import Value
from podyard.workers.task import Context, Task


class Call(Value, frozen=True):
    pod: pods.Target
    node: str  # to nominate; empty to end a nomination


async def wake_all(context: Context, calls: list[Call]) -> list[str]:
    """The UIDs of the pods that are worth another try."""
    missed: list[str] = []

    async def wake(call: Call) -> None:
        try:
            async with context.bind_lanes.one(call.pod.namespace):
                await pods.wake(context.api, call.pod, call.node)
        except ApiError as error:
            if error.outdated or error.transient:
                missed.append(call.pod.uid)

    await asyncio.gather(*map(wake, calls))
    return missed


WAKE = Task("wake", "bind", wake_all, list[Call], list[str])
