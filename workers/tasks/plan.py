"""The `plan` queue: ask a set's planners side by side, and write its trigger and plan."""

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
from podyard.workers.task import Context, Task


class Question(Value, frozen=True):
    namespace: str
    pod_set: str
    pod: str  # empty if no member has anywhere to go, and then no planner is called
    eligible: list[str]


class Answers(Value, frozen=True):
    """Both are empty if the set has no planner."""

    plans: dict[str, dict[str, str]]  # by planner
    failures: list[str]


class Written(Value, frozen=True):
    outdated: bool = False  # the object had changed, which the watch will show
    error: str | None = None


async def ask(context: Context, question: Question) -> Answers:
    namespaces = question.namespace, *context.settings.planners.namespaces
    try:
        services = await planners.find(context.api, question.pod_set, namespaces)
    except ApiError as error:
        return Answers({}, [f"cannot look for planners: {error}"])
    if not services:
        return Answers({}, [])
    if not question.pod:
        return Answers({}, ["no node was eligible"])
    await in_thread(_load_grpc)  # binds go on meanwhile
    results = await asyncio.gather(*(_call(context, service, question) for service in services))
    answers = Answers({}, [])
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
    context: Context, service: planners.Service, question: Question
) -> dict[str, str] | str:
    """The assignments, or why there are none."""
    from podyard.peers import planner  # gRPC is loaded only where there are planners

    tls, seconds = context.settings.planners.tls, context.settings.planners.call_timeout
    asked = planner.request(question.namespace, question.pod_set, question.pod, question.eligible)
    try:
        async with asyncio.timeout(seconds), planners.reached(context.api, service) as address:
            return await planner.call(address, service.host_name, tls, asked, seconds)
    except TimeoutError:
        return f"no answer in {seconds:g}s"
    except PodyardError as error:
        return str(error)


async def open_trigger(context: Context, trigger: Trigger) -> Written:
    return await _written(planning.open_trigger(context.api, trigger))


async def store_plan(context: Context, plan: planning.Revision) -> Written:
    return await _written(planning.store_plan(context.api, plan))


async def _written(write: Awaitable[None]) -> Written:
    try:
        await write
    except ApiError as error:
        return Written(error.outdated, str(error))
    return Written()


ASK_PLANNERS = Task("ask-planners", "plan", ask, Question, Answers, LONGEST_CALL + 60)
OPEN_TRIGGER = Task("open-trigger", "plan", open_trigger, Trigger, Written, 60.0)
STORE_PLAN = Task("store-plan", "plan", store_plan, planning.Revision, Written, 60.0)
