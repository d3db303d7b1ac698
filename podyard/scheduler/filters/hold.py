"""A pod is not placed while it or its Job is held, or while its Job has yet to be seen."""

from podyard.model.pod import Pod
from podyard.model.workload import HOLD
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.unschedulable import HELD, WAITING_FOR_JOB, Unschedulable

_HELD = Unschedulable(
    HELD, f"It is held by the annotation {HOLD}, on the pod or on its Job.", awaits_capacity=False
)
_UNSEEN = Unschedulable(WAITING_FOR_JOB, "podyard has yet to read its Job.", awaits_capacity=False)


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope) -> Unschedulable | None:
    """Keep the pod waiting while it is held, or may be."""
    workload = pod.workload
    return _HELD if workload.hold else _UNSEEN if workload.job_unseen else None


FILTER = Filter("hold", pre_filter=pre_filter, key=pre_filter)
