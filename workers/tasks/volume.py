"""The task of the `volume` queue writes each request as given: only the supervisor decides."""

import asyncio

from podyard.kube import storage
from podyard.kube.errors import ApiError
from podyard.model.meta import Value
from podyard.workers.task import Task, WorkerContext


class VolumeWriteResult(Value, frozen=True):
    """Reports one write.

    It has neither version nor error if the object had changed, which the watch will show.
    """

    version: int | None = None
    error: str | None = None
    status: int = 0  # of the error


async def write_all(
    context: WorkerContext, requests: list[storage.Request]
) -> list[VolumeWriteResult]:
    """Write the requests concurrently, and return their results in order."""

    async def write(request: storage.Request) -> VolumeWriteResult:
        try:
            async with context.volume_lanes.one(request.claim.namespace):
                return VolumeWriteResult(await storage.write(context.api, request))
        except ApiError as error:
            if error.outdated:
                return VolumeWriteResult()
            return VolumeWriteResult(None, str(error), error.status)

    return await asyncio.gather(*map(write, requests))


REQUEST_VOLUMES = Task(
    "ask-for-volumes",
    "volume",
    write_all,
    list[storage.Request],
    list[VolumeWriteResult],
    60.0,
    stopped_by_pause=True,
)
