"""A pod waits until its scheduling gates are removed."""

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.unschedulable import GATED, Unschedulable


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope) -> Unschedulable | None:
    """Keep the pod waiting while it has scheduling gates."""
    if not pod.gates:
        return None
    message = f"The pod has scheduling gates: {', '.join(pod.gates)}."
    return Unschedulable(GATED, message, awaits_capacity=False)


FILTER = Filter("gates", pre_filter=pre_filter)
