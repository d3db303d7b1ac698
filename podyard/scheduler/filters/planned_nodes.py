"""A pod of a planned set goes only where it is steered, and nowhere while it is told to wait."""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable

WAITING_FOR_PLAN = "WaitingForPlan"
NOT_PLANNED = "node(s) were not its planned node"


def hold(cluster: Cluster, pod: Pod) -> Unschedulable | None:
    course = cluster.planned_node_of.get(pod.uid)
    return course if isinstance(course, Unschedulable) else None


def rejections(cluster: Cluster, pod: Pod) -> list[Rejection]:
    course = cluster.planned_node_of.get(pod.uid)
    if not isinstance(course, tuple):
        return []
    return [Rejection(f"{NOT_PLANNED} {course[0]}", ~cluster.table.names().among(course))]


def trait(cluster: Cluster, pod: Pod) -> Hashable:
    course = cluster.planned_node_of.get(pod.uid)
    return None if isinstance(course, str) else course


def reason(rejections: list[Rejection]) -> str | None:
    """This rule comes last, so a node that is put down to it could take the pod."""
    return WAITING_FOR_PLAN if rejections and rejections[-1].cause.startswith(NOT_PLANNED) else None
