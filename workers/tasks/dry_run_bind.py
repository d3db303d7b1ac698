"""On the `bind` queue: trying Bindings with dryRun=All, which runs admission."""

import asyncio

from podyard.kube import gangs
from podyard.kube.errors import ApiError
from podyard.workers.task import Task, WorkerContext
from podyard.workers.tasks.bind import ApiFailure, Binding

_SECONDS = 25.0  # well within a task's deadline, past which it would only be sent again


async def try_all(context: WorkerContext, bindings: list[Binding]) -> dict[str, ApiFailure]:
    """Return the failures by the pod's UID. A call that takes too long is one."""

    async def failure_of(binding: Binding) -> ApiFailure | None:
        try:
            async with asyncio.timeout(_SECONDS), context.bind_lanes.one(binding.pod.namespace):
                await gangs.dry_run_bind(context.api, binding.pod, binding.node)
        except TimeoutError:
            return ApiFailure(0, f"there was no answer within {_SECONDS:g} s", 0)
        except ApiError as error:
            return ApiFailure.of(error)
        return None

    found = zip(bindings, await asyncio.gather(*map(failure_of, bindings)), strict=True)
    return {binding.pod.uid: failure for binding, failure in found if failure}


DRY_RUN_BIND = Task("rehearse", "bind", try_all, list[Binding], dict[str, ApiFailure], deadline=45)
