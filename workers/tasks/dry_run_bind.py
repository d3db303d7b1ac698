"""On the `bind` queue: trying Bindings with dryRun=All, which runs admission."""

import asyncio

from podyard.kube import gangs
from podyard.kube.errors import ApiError
from podyard.workers.task import Context, Task
from podyard.workers.tasks.bind import Binding, Failure

_SECONDS = 25.0  # well within a task's deadline, past which it would only be sent again


async def try_all(context: Context, bindings: list[Binding]) -> dict[str, Failure]:
    """Return the failures by the pod's UID. A call that takes too long is one."""

    async def failure_of(binding: Binding) -> Failure | None:
        try:
            async with asyncio.timeout(_SECONDS), context.bind_lanes.one(binding.pod.namespace):
                await gangs.rehearse_bind(context.api, binding.pod, binding.node)
        except TimeoutError:
            return Failure(0, f"there was no answer within {_SECONDS:g} s", 0)
        except ApiError as error:
            return Failure.of(error)
        return None

    found = zip(bindings, await asyncio.gather(*map(failure_of, bindings)), strict=True)
    return {binding.pod.uid: failure for binding, failure in found if failure}


REHEARSE = Task("rehearse", "bind", try_all, list[Binding], dict[str, Failure], deadline=45)
