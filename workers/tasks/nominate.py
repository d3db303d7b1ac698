"""The task, on the `preempt` queue, that writes nominations for which nobody has to be evicted."""

import asyncio
from contextlib import suppress

from podyard.kube import eviction
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.model.meta import Value
from podyard.workers.task import Task, WorkerContext


class Nomination(Value, frozen=True):
    """Asks for a node to be named in one pod's status."""

    pod: Target
    node: str  # empty to end a nomination


async def nominate_all(context: WorkerContext, nominations: list[Nomination]) -> set[str]:
    """Try each write once, and return the UIDs of the pods that have taken theirs."""
    written: set[str] = set()

    async def nominate(each: Nomination) -> None:
        with suppress(ApiError):
            async with context.report_lanes.one(each.pod.namespace):
                await eviction.nominate(context.api, each.pod, each.node, tries=1)
            written.add(each.pod.uid)

    await asyncio.gather(*map(nominate, nominations))
    return written


NOMINATE = Task(
    "nominate", "preempt", nominate_all, list[Nomination], set[str], 120.0, stopped_by_pause=True
)
