"""A pod waits until its scheduling gates are removed."""

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.unschedulable import Wait

GATED = "SchedulingGated"


def hold(cluster: Cluster, pod: Pod) -> Wait | None:
    if not pod.gates:
        return None
    return Wait(GATED, f"The pod has scheduling gates: {', '.join(pod.gates)}.")
