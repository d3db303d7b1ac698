"""The tasks of the `alive` queue collect logs, save outcomes and delete stuck pods."""

import asyncio

from msgspec.structs import replace

from podyard.history import outcomes
from podyard.history.outcomes import Ending
from podyard.kube import pod_reads, pods
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.model.outcome import PodOutcome
from podyard.workers.task import Task, WorkerContext


async def save_all(context: WorkerContext, endings: list[Ending]) -> list[PodOutcome]:
    """Save the outcomes with their logs, and return the stored ones that differ from those sent."""
    broker, settings = context.broker, context.settings.monitor
    sent = [ending.outcome for ending in endings]
    if any(outcome.wants_logs for outcome in sent):
        known = await broker.run(outcomes.read, [outcome.uid for outcome in sent])
        fetches = (with_logs(context, old or new) for old, new in zip(known, sent, strict=True))
        collected = zip(await asyncio.gather(*fetches), endings, strict=True)
        endings = [Ending(outcome, ending.version) for outcome, ending in collected]
    earlier = await broker.run(outcomes.save, endings, settings.keep_for, settings.max_bytes)
    changed = []
    for given, ending, old in zip(sent, endings, earlier, strict=True):
        if old is None:
            context.count("outcomes", "Final outcomes saved.", outcome=given.outcome)
        if (standing := old or ending.outcome) != given:
            changed.append(standing)
    return changed


async def with_logs(context: WorkerContext, outcome: PodOutcome) -> PodOutcome:
    """Return the outcome with its container's log, or with the reason that it cannot be read."""
    if not outcome.wants_logs:
        return outcome
    where = outcome.namespace, outcome.name, outcome.uid, outcome.container or ""
    try:
        return replace(outcome, logs=await pod_reads.log_tail(context.api, *where))
    except ApiError as error:
        hint = "; config/rbac-logs.yaml grants it" if error.status == 403 else ""
        return replace(outcome, logs_error=f"cannot read the log: {error}{hint}")


async def delete_stuck(context: WorkerContext, pod: Target) -> str:
    """Delete a pod unless it has changed since it was diagnosed. Return the error, if any."""
    try:
        await pods.delete(context.api, pod)
    except ApiError as error:
        hint = "; config/rbac-delete-stuck.yaml grants it" if error.status == 403 else ""
        return "" if error.outdated else f"{error}{hint}"
    return ""


SAVE = Task("save-outcomes", "alive", save_all, list[Ending], list[PodOutcome])
READ_LOGS = Task("read-logs", "alive", with_logs, PodOutcome, PodOutcome)
DELETE_STUCK = Task("delete-stuck", "alive", delete_stuck, Target, str, deadline=60.0)
