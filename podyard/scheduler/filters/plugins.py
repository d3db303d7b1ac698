"""Plug-ins' filters. A pod on which a filter or a scorer fails is held."""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.plugin_runner import views
from podyard.scheduler.plugin_runner.verdicts import jurors
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.unschedulable import Refusal, Wait


def hold(cluster: Cluster, pod: Pod) -> Wait | None:
    for juror in jurors(cluster):
        if fault := juror.on(pod).fault:
            return fault
    return None


def refusals(cluster: Cluster, pod: Pod) -> list[Refusal]:
    """A node on which a plug-in failed is refused too."""
    if not cluster.settings.plugins:
        return []
    return [refusal for juror in jurors(cluster) for refusal in juror.on(pod).refusals]


def trait(cluster: Cluster, pod: Pod) -> Hashable:
    if not cluster.settings.plugins:
        return None
    return tuple(views.looks(juror.plugin, pod) for juror in jurors(cluster))
