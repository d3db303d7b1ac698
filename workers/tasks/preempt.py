"""The `preempt` queue: nominate a pod, and then delete its victims.

The nomination names the pod's version. So a task that runs late, when the pod has been bound or
deleted, harms nobody.
"""

import asyncio
from collections.abc import Awaitable, Iterable

from msgspec.structs import replace

from podyard.kube import eviction, storage
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.model.meta import Value
from podyard.workers.task import Task, WorkerContext
from podyard.workers.tasks.bind import ApiFailure, Binding
from podyard.workers.tasks.dry_run_bind import try_all


class PreemptionRequest(Value, frozen=True):
    """A nomination to write, and the pods to evict for it."""

    pod: Target
    node: str
    victims: tuple[Target, ...] = ()
    bindings: tuple[Binding, ...] = ()  # that the victims make way for: the pod's, or its gang's
    volume_writes: tuple[storage.Request, ...] = ()  # that those pods will need first
    requeues: tuple[eviction.Requeue, ...] = ()  # of the victims' Jobs
    moving: bool = False  # the victims have places on other nodes


class PreemptionResult(Value, frozen=True):
    """What came of a preemption."""

    evicted: tuple[str, ...] = ()  # UIDs
    outdated: bool = False  # the pod has changed, and nothing was done
    error: str | None = None
    undeletable: tuple[str, ...] = ()  # the UIDs of the victims that caused the error
    unbindable: tuple[tuple[str, ApiFailure], ...] = ()  # by UID
    passing: bool = False  # each of those errors may pass
    half_done: bool = False  # they came after the dry runs, so some victims may be marked


async def preempt(context: WorkerContext, request: PreemptionRequest) -> PreemptionResult:
    """Try every write as a dry run, and then nominate the pod and evict its victims."""
    api, victims, name = context.api, request.victims, context.settings.scheduler_name
    cause = "moved to make room" if request.moving else "preempted for a pod of higher priority"
    message = f"{name}: {cause}"
    # If one pod cannot be bound or one victim cannot be deleted, the evictions would be in vain.
    if failures := await try_all(context, list(request.bindings)):
        return PreemptionResult(unbindable=tuple(failures.items()))
    errors = await _errors(storage.write(api, each, dry_run=True) for each in request.volume_writes)
    if refusal := next((error for error in errors if error and not error.outdated), None):
        return PreemptionResult(
            error=f"a volume could not be asked for, so nobody is evicted: {refusal}"
        )
    evict = eviction.Eviction(api, name, message, requeues=request.requeues)
    errors = await evict.dry_run(victims)
    if refusals := eviction.refusals(victims, errors):
        return _result((), refusals)
    try:
        await eviction.nominate(api, request.pod, request.node)
    except ApiError as error:
        if error.outdated:
            return PreemptionResult(outdated=True)
        return PreemptionResult(error=str(error))
    victims = _without_errors(victims, errors)
    errors = await evict.carry_out(victims)
    result = _result(_without_errors(victims, errors), eviction.refusals(victims, errors))
    return replace(result, half_done=bool(result.error))


def _result(evicted: tuple[Target, ...], refusals: dict[str, ApiError]) -> PreemptionResult:
    error = next(map(str, refusals.values()), None)
    uids = tuple(victim.uid for victim in evicted)
    passing = bool(refusals) and all(each.transient for each in refusals.values())
    return PreemptionResult(uids, error=error, undeletable=tuple(refusals), passing=passing)


async def _errors(calls: Iterable[Awaitable[object]]) -> list[ApiError | None]:
    async def error_of(call: Awaitable[object]) -> ApiError | None:
        try:
            await call
        except ApiError as error:
            return error
        return None

    return await asyncio.gather(*map(error_of, calls))


def _without_errors(pods: tuple[Target, ...], errors: list[ApiError | None]) -> tuple[Target, ...]:
    return tuple(pod for pod, error in zip(pods, errors, strict=True) if error is None)


# The deadline is for thousands of victims on a slow server. Each call has a short limit of its own.
PREEMPT = Task(
    "preempt", "preempt", preempt, PreemptionRequest, PreemptionResult, 300.0, stopped_by_pause=True
)
