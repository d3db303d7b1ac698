"""The task that binds pods. It sends each Binding once, as given: only the supervisor decides."""

import asyncio

from podyard.kube import pods
from podyard.kube.errors import ApiError
from podyard.model.meta import Pairs, Value
from podyard.workers.task import Task, WorkerContext


class Binding(Value, frozen=True):
    """Asks for one pod to be bound to a node."""

    pod: pods.Target
    node: str
    deadline: int | None = None  # to write instead: the supervisor then binds the later version
    annotations: Pairs = ()  # from plug-ins


class ApiFailure(Value, frozen=True):
    """Carries an ApiError from a worker to the supervisor."""

    status: int
    message: str
    retry_after: float

    @classmethod
    def of(cls, error: ApiError) -> "ApiFailure":
        """Return the error in a form that JSON can hold."""
        return cls(error.status, str(error), error.retry_after)

    @property
    def error(self) -> ApiError:
        """Return the error that the worker got."""
        return ApiError(self.status, self.message, self.retry_after)


async def bind_all(context: WorkerContext, bindings: list[Binding]) -> dict[str, ApiFailure]:
    """Send the Bindings concurrently, and return the failures by pod UID."""
    failures: dict[str, ApiFailure] = {}

    async def bind(binding: Binding) -> None:
        try:
            async with context.bind_lanes.one(binding.pod.namespace):
                if binding.deadline:
                    await pods.set_deadline(context.api, binding.pod, binding.deadline)
                else:
                    await pods.bind(context.api, binding.pod, binding.node, binding.annotations)
        except ApiError as error:
            failures[binding.pod.uid] = ApiFailure.of(error)

    await asyncio.gather(*map(bind, bindings))
    return failures


BIND = Task("bind", "bind", bind_all, list[Binding], dict[str, ApiFailure])
