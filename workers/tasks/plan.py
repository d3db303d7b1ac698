"""The tasks of the `plan` queue call a set's planners, and write its trigger and plan."""

import asyncio
import importlib
import os
from collections.abc import Awaitable

from podyard.errors import PodyardError
from podyard.kube import planners, planning
from podyard.kube.errors import ApiError
from podyard.model.meta import Value
from podyard.model.planning import Trigger
from podyard.settings.planners import LONGEST_CALL
from podyard.tasks import in_thread
from podyard.workers.task import Task, WorkerContext


class PlannerRequest(Value, frozen=True):
    """Asks a set's planners for a plan."""

    namespace: str
    pod_set: str
    pod: str  # empty if no member has anywhere to go, and then no planner is called
    eligible: list[str]


class PlannerReplies(Value, frozen=True):
    """Holds the planners' plans and failures. Both are empty if the set has no planner."""

    plans: dict[str, dict[str, str]]  # by planner
    failures: list[str]


class PlanWriteResult(Value, frozen=True):
    """Reports how the write of a trigger or a plan ended."""

    outdated: bool = False  # the object had changed, which the watch will show
    error: str | None = None


async def ask(context: WorkerContext, request: PlannerRequest) -> PlannerReplies:
    """Find the set's planners, and call them all concurrently."""
    namespaces = request.namespace, *context.settings.planners.namespaces
    try:
        services = await planners.find(context.api, request.pod_set, namespaces)
    except ApiError as error:
        return PlannerReplies({}, [f"cannot look for planners: {error}"])
    if not services:
        return PlannerReplies({}, [])
    if not request.pod:
        return PlannerReplies({}, ["no node was eligible"])
    await in_thread(_load_grpc)  # binds go on meanwhile
    results = await asyncio.gather(*(_call(context, service, request) for service in services))
    answers = PlannerReplies({}, [])
    for service, result in zip(services, results, strict=True):
        if isinstance(result, str):
            answers.failures.append(f"planner {service.full_name}: {result}")
        else:
            answers.plans[service.full_name] = result
        ended = "failed" if isinstance(result, str) else "answered"
        context.count("planner_calls", "Calls to planners, by how they ended.", result=ended)
    return answers


def _load_grpc() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own log would repeat ours
    importlib.import_module("podyard.peers.planner")


async def _call(
    context: WorkerContext, service: planners.PlannerService, request: PlannerRequest
) -> dict[str, str] | str:
    """Return one planner's assignments, or the reason that there are none."""
    from podyard.peers import planner  # gRPC is loaded only where there are planners

    tls, seconds = context.settings.planners.tls, context.settings.planners.call_timeout
    asked = planner.request(request.namespace, request.pod_set, request.pod, request.eligible)
    try:
        async with asyncio.timeout(seconds), planners.reached(context.api, service) as address:
            return await planner.call(address, service.host_name, tls, asked, seconds)
    except TimeoutError:
        return f"no answer in {seconds:g}s"
    except PodyardError as error:
        return str(error)


async def open_trigger(context: WorkerContext, trigger: Trigger) -> PlanWriteResult:
    """Open a ScheduleTrigger, unless it has changed."""
    return await _written(planning.open_trigger(context.api, trigger))


async def store_plan(context: WorkerContext, plan: planning.Revision) -> PlanWriteResult:
    """Create or replace a SchedulePlan, unless it has changed."""
    return await _written(planning.store_plan(context.api, plan))


async def _written(write: Awaitable[None]) -> PlanWriteResult:
    try:
        await write
    except ApiError as error:
        return PlanWriteResult(error.outdated, str(error))
    return PlanWriteResult()


ASK_PLANNERS = Task("ask-planners", "plan", ask, PlannerRequest, PlannerReplies, LONGEST_CALL + 60)
OPEN_TRIGGER = Task("open-trigger", "plan", open_trigger, Trigger, PlanWriteResult, 60.0)
STORE_PLAN = Task("store-plan", "plan", store_plan, planning.Revision, PlanWriteResult, 60.0)
