"""A pod waits until its scheduling gates are removed."""

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import GATED as GATED  # TRANSITION
from podyard.scheduler.values.unschedulable import Unschedulable


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Unschedulable | None:
    """Keep the pod waiting while it has scheduling gates."""
    if not pod.gates:
        return None
    return Unschedulable(GATED, f"The pod has scheduling gates: {', '.join(pod.gates)}.")


FILTER = Filter("gates", pre_filter=pre_filter)
hold = pre_filter  # TRANSITION
