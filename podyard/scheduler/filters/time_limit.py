"""A pod runs no longer than the setting `timeLimit` allows, and waits if it asks for more."""

from collections.abc import Hashable

from podyard.model.duration import spell
from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state import time_limits
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.allocation import Deadline
from podyard.scheduler.values.unschedulable import Unschedulable

OVER_TIME_LIMIT = "OverTimeLimit"


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Unschedulable | None:
    """Keep the pod waiting if it asks for more time than its maximum."""
    allowed = time_limits.allowed(cluster, pod)
    if allowed and allowed.max and (asked := time_limits.asked(cluster, pod) or 0) > allowed.max:
        message = (
            f"It asks for a time limit of {spell(asked)}, and timeLimit.max allows it "
            f"{spell(allowed.max)}. Give it a shorter one."
        )
        return Unschedulable(OVER_TIME_LIMIT, message, awaits_capacity=False)
    return None


def assume(
    cluster: Cluster, pod: Pod, node: str, scope: Scope = DEFAULT_SCOPE
) -> tuple[Deadline, ...]:
    """Return the deadline that the settings put on the pod, on whichever node."""
    deadline = time_limits.imposed(cluster, pod)
    return (deadline,) if deadline else ()


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Return all that decides when the pod would end, whatever the settings are or become."""
    job, lifetime = time_limits.job_of(cluster, pod), pod.lifetime
    of_job = job and job.seconds and (job.seconds, job.started)
    share = pod.workload.share, pod.workload.queue
    return lifetime.deadline, lifetime.stated, of_job or None, time_limits.is_service(pod), share


FILTER = Filter(
    "time_limit",
    pre_filter=pre_filter,
    key=equivalence_key,
    assume=assume,
    applies=lambda cluster, pod: cluster.share_tree.has_time_limits,
)
