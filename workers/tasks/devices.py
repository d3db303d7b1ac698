"""The task that writes ResourceClaims. It sends each as given: only the supervisor decides."""

import asyncio

from podyard.kube import claims
from podyard.kube.errors import ApiError
from podyard.workers.task import Task, WorkerContext
from podyard.workers.tasks.bind import ApiFailure


async def write_all(context: WorkerContext, writes: list[claims.Write]) -> list[ApiFailure | None]:
    """Send the writes concurrently, and return their failures in order."""

    async def send(write: claims.Write) -> ApiFailure | None:
        try:
            async with context.volume_lanes.one(write.namespace):
                await claims.send(context.api, write)
        except ApiError as error:
            return ApiFailure.of(error)
        return None

    return await asyncio.gather(*map(send, writes))


WRITE_CLAIMS = Task(
    "write-claims",
    "volume",
    write_all,
    list[claims.Write],
    list[ApiFailure | None],
    60.0,
    stopped_by_pause=True,
)
