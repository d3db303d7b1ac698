"""Plug-ins' scores. One that fails gives 0 here, and the plug-ins' pre-filter stops the pod."""

from podyard.model.pod import Pod
from podyard.scheduler.plugin_runner.verdicts import adapters
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask, Scores


def weighted(cluster: Cluster, pod: Pod, allowed: Mask) -> Scores | None:
    """Return the weighted sum of the plug-ins' scores, or None if no plug-in scores."""
    total = None
    for adapter in adapters(cluster):
        if adapter.plugin.score:
            scores = adapter.weight * adapter.on(pod).scores
            total = scores if total is None else total + scores
    return total
