"""Plug-ins' filters. A pod on which a plug-in's filter or score fails waits."""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.plugin_runner import views
from podyard.scheduler.plugin_runner.verdicts import adapters
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope) -> Unschedulable | None:
    """Keep the pod waiting if a plug-in fails on it."""
    for adapter in adapters(cluster):
        if fault := adapter.on(pod).fault:
            return fault
    return None


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes that a plug-in rejects, or on which it fails."""
    if not cluster.settings.plugins:
        return []
    return [rejection for adapter in adapters(cluster) for rejection in adapter.on(pod).rejections]


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Hashable:
    """Return all that the plug-ins are shown of the pod."""
    if not cluster.settings.plugins:
        return None
    return tuple(views.key(adapter.plugin, pod) for adapter in adapters(cluster))


FILTER = Filter(
    "plugins",
    pre_filter=pre_filter,
    rejections=rejections,
    key=equivalence_key,
    applies=lambda cluster, pod: cluster.settings.plugins,
)
