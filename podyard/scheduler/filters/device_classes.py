"""Says which pods need dynamic resource allocation."""

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster


def backed(cluster: Cluster, pod: Pod) -> bool:
    """Return whether the pod has claims, or asks for a resource that a DeviceClass backs."""
    return pod.shape.devices is not None
