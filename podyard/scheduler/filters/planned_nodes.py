"""A pod of a planned set goes only where it is steered, and nowhere while it is told to wait."""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable

WAITING_FOR_PLAN = "WaitingForPlan"
NOT_PLANNED = "node(s) were not its planned node"


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Unschedulable | None:
    planned = scope.planned_nodes(cluster, pod)
    return planned if isinstance(planned, Unschedulable) else None


def rejections(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    planned = scope.planned_nodes(cluster, pod)
    if not isinstance(planned, tuple):
        return []
    return [Rejection(f"{NOT_PLANNED} {planned[0]}", ~cluster.table.names().among(planned))]


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Hashable:
    planned = scope.planned_nodes(cluster, pod)
    return None if isinstance(planned, str) else planned


def reason(rejections: list[Rejection]) -> str | None:
    """This rule comes last, so a node that is put down to it could take the pod."""
    return WAITING_FOR_PLAN if rejections and rejections[-1].cause.startswith(NOT_PLANNED) else None


FILTER = Filter(
    "planned_nodes",
    Flags.CACHEABLE,
    pre_filter=pre_filter,
    rejections=rejections,
    key=equivalence_key,
)
hold = pre_filter  # TRANSITION
