"""Asking the plug-ins' before-bind hooks whether a pod may be bound."""

from prometheus_client import Counter

from podyard.daemon.binding.cycle import Attempt, BindingCycle
from podyard.model.meta import Pairs
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.unschedulable import Unschedulable

STOPPED = Counter("podyard_binds_stopped", "Times that a plug-in stopped a bind.", ["reason"])


def ask_hooks(cycle: BindingCycle, attempt: Attempt) -> Pairs | Unschedulable:
    """Return the hooks' annotations for the pod as it is now, or why they stop its bind."""
    view = cycle.context.scheduler.view
    answer = view.before_bind(view.pending[attempt.pod.uid], attempt.node)
    if isinstance(answer, Unschedulable):
        STOPPED.labels(answer.reason).inc()
    return answer


def run_hooks(cycle: BindingCycle, attempt: Attempt) -> bool:
    """Keep the hooks' annotations on the attempt, or else fail it. Return whether it may go on."""
    answer = ask_hooks(cycle, attempt)
    if isinstance(answer, Unschedulable):
        cycle.fail(attempt, Failure(answer))
        return False
    attempt.annotations = answer
    return True
