"""The `bind` queue. Each Binding is sent once, as given: only the supervisor may choose another."""

import asyncio

from podyard.kube import pods
from podyard.kube.errors import ApiError
from podyard.model.meta import Pairs, Value
from podyard.workers.task import Context, Task


class Binding(Value, frozen=True):
    pod: pods.Target
    node: str
    deadline: int | None = None  # to write instead: the supervisor then binds the later version
    annotations: Pairs = ()  # from plug-ins


class Failure(Value, frozen=True):
    status: int
    message: str
    retry_after: float

    @classmethod
    def of(cls, error: ApiError) -> "Failure":
        return cls(error.status, str(error), error.retry_after)

    @property
    def error(self) -> ApiError:
        return ApiError(self.status, self.message, self.retry_after)


async def bind_all(context: Context, bindings: list[Binding]) -> dict[str, Failure]:
    """The failures, by the pod's UID."""
    failures: dict[str, Failure] = {}

    async def bind(binding: Binding) -> None:
        try:
            async with context.bind_lanes.one(binding.pod.namespace):
                if binding.deadline:
                    await pods.set_deadline(context.api, binding.pod, binding.deadline)
                else:
                    await pods.bind(context.api, binding.pod, binding.node, binding.annotations)
        except ApiError as error:
            failures[binding.pod.uid] = Failure.of(error)

    await asyncio.gather(*map(bind, bindings))
    return failures


BIND = Task("bind", "bind", bind_all, list[Binding], dict[str, Failure])
