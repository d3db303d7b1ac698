"""On the `bind` queue: trying a gang's Bindings with dryRun=All, which runs admission."""

import asyncio

from podyard.kube import gangs
from podyard.kube.errors import ApiError
from podyard.workers.task import Context, Task
from podyard.workers.tasks.bind import Binding, Failure


async def rehearse_all(context: Context, bindings: list[Binding]) -> dict[str, Failure]:
    """The failures, by the pod's UID."""

    async def failure_of(binding: Binding) -> Failure | None:
        try:
            async with context.bind_lanes.one(binding.pod.namespace):
                await gangs.rehearse_bind(context.api, binding.pod, binding.node)
        except ApiError as error:
            return Failure.of(error)
        return None

    found = zip(bindings, await asyncio.gather(*map(failure_of, bindings)), strict=True)
    return {binding.pod.uid: failure for binding, failure in found if failure}


REHEARSE = Task("rehearse", "bind", rehearse_all, list[Binding], dict[str, Failure], deadline=45)
