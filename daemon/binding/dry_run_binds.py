"""Sending Bindings with dryRun=All, which runs admission and changes nothing."""

from collections.abc import Sequence

from podyard.daemon.binding.cycle import Attempt, BindingCycle
from podyard.daemon.core.dispatch import TaskFailed, Work, ref
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable
from podyard.workers.tasks.bind import Binding
from podyard.workers.tasks.dry_run_bind import DRY_RUN_BIND

log = Log(__name__)


async def dry_run_bindings(cycle: BindingCycle, batch: Sequence[Attempt]) -> dict[str, ApiError]:
    """Return the errors by UID that the Bindings of one namespace's attempts would meet."""
    namespace, throttle = batch[0].pod.namespace, cycle.throttle
    bindings = [Binding(Target.of(each.pod), each.node) for each in batch]
    work = Work(bindings, [ref(each.pod, each.node) for each in batch])
    task = throttle.route(DRY_RUN_BIND, namespace)
    for attempt in batch:
        throttle.begin(namespace, attempt)
    try:
        failures = await cycle.context.dispatcher.do(task, work)
        errors = {uid: failure.error for uid, failure in failures.items()}
    except TaskFailed as failed:
        errors = {attempt.pod.uid: ApiError(400, str(failed)) for attempt in batch}
    for attempt in batch:
        error = errors.get(attempt.pod.uid)
        if error and not error.outdated:
            throttle.failed(namespace, attempt, error)
        throttle.end(namespace, attempt, succeeded=error is None)
    return errors


def dry_run_failure(attempt: Attempt, error: ApiError, lead_in: str) -> Failure:
    """Log a dry run's error, and return the failure that it means for the attempt."""
    log.warning("bind would fail", pod=attempt.pod.full_name, node=attempt.node, error=error)
    return api_failure(attempt, error, lead_in)


def api_failure(attempt: Attempt, error: ApiError, lead_in: str) -> Failure:
    """Return the failure for an error of the API server. A refusal counts against the node."""
    why = Unschedulable(SCHEDULER_ERROR, f"{lead_in}: {error}")
    node = "" if error.transient else attempt.node
    return Failure(why, at_least=error.retry_after, avoid_node=node, passing=error.transient)
