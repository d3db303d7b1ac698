"""A pod of a planned set goes only to its planned nodes, and nowhere while it awaits a plan."""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable

WAITING_FOR_PLAN = "WaitingForPlan"
NOT_PLANNED = "node(s) were not its planned node"


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Unschedulable | None:
    """Keep the pod waiting while its set says so."""
    planned = scope.planned_nodes(cluster, pod)
    return planned if isinstance(planned, Unschedulable) else None


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject all but the pod's planned nodes, if it is confined to some."""
    planned = scope.planned_nodes(cluster, pod)
    if not isinstance(planned, tuple):
        return []
    return [Rejection(f"{NOT_PLANNED} {planned[0]}", ~cluster.table.names().among(planned))]


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Return what is planned for the pod, unless that is only a preferred node."""
    planned = scope.planned_nodes(cluster, pod)
    return None if isinstance(planned, str) else planned


def reason(rejections: list[Rejection]) -> str | None:
    """Return WaitingForPlan if only the plan keeps the pod off some node.

    This filter is the last to reject nodes, so a node that is put down to it passed the rest.
    """
    return WAITING_FOR_PLAN if rejections and rejections[-1].cause.startswith(NOT_PLANNED) else None


FILTER = Filter(
    "planned_nodes",
    pre_filter=pre_filter,
    rejections=rejections,
    key=equivalence_key,
)
