"""A pod waits until its scheduling gates are removed."""

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.unschedulable import Unschedulable

GATED = "SchedulingGated"


def hold(cluster: Cluster, pod: Pod) -> Unschedulable | None:
    if not pod.gates:
        return None
    return Unschedulable(GATED, f"The pod has scheduling gates: {', '.join(pod.gates)}.")
