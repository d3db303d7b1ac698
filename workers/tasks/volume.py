"""The task of the `volume` queue writes each request as given: only the supervisor decides."""

import asyncio

from podyard.kube import storage
from podyard.kube.errors import ApiError
from podyard.model.meta import Value
from podyard.workers.task import Context, Task


class Written(Value, frozen=True):
    """Reports one write.

    It has neither version nor error if the object had changed, which the watch will show.
    """

    version: int | None = None
    error: str | None = None
    status: int = 0  # of the error


async def write_all(context: Context, requests: list[storage.Request]) -> list[Written]:
    """Write the requests concurrently, and return their results in order."""

    async def write(request: storage.Request) -> Written:
        try:
            async with context.volume_lanes.one(request.claim.namespace):
                return Written(await storage.write(context.api, request))
        except ApiError as error:
            return Written() if error.outdated else Written(None, str(error), error.status)

    return await asyncio.gather(*map(write, requests))


ASK = Task(
    "ask-for-volumes",
    "volume",
    write_all,
    list[storage.Request],
    list[Written],
    60.0,
    stopped_by_pause=True,
)
