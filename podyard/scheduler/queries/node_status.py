"""Says what one node is doing, from its occupants and the reservations."""

from podyard.model.node import Node
from podyard.model.quantity import show_amount
from podyard.model.resources import is_gpu
from podyard.scheduler.queries.nodes import apportioned, closed
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.time_limits import UNKNOWN, expected_end, is_permanent
from podyard.scheduler.values.explanation import as_date
from podyard.scheduler.values.node_status import NodeStatus, Window


def node_status(backlog: Backlog, node: Node) -> NodeStatus:
    """Return the node's row. A daemon's pods count in what is used, and in nothing else."""
    cluster = backlog.cluster
    used = cluster.used.get(node.name, {})
    work = [pod for pod in cluster.occupants.get(node.name, {}).values() if not is_permanent(pod)]
    free_at = 0.0
    for pod in work:
        if (free_at := max(free_at, expected_end(cluster, pod))) == UNKNOWN:
            break
    offered = {resource: amount for resource, amount in node.allocatable.items() if amount}
    for resource in {each.resource for each in node.remote_devices}:
        offered[resource] = int(apportioned(cluster, resource)[cluster.table.row_of[node.name]])
    return NodeStatus(
        name=node.name,
        state=_state(cluster, node, bool(work)),
        allocatable={name: show_amount(name, amount) for name, amount in offered.items()},
        used={name: show_amount(name, used.get(name, 0)) for name in offered},
        reserved_for=_holder(backlog, node.name),
        free_at=as_date(free_at) if 0 < free_at < UNKNOWN else None,
        maintenance=tuple(
            Window(as_date(start), as_date(end))
            for start, end in node.maintenance
            if end > cluster.now
        ),
    )


def _state(cluster: Cluster, node: Node, has_work: bool) -> str:
    if state := closed(cluster, node):
        return state
    if not has_work:
        return "idle"
    used = cluster.used[node.name]
    limiting = (r for r in node.allocatable if r in ("cpu", "memory", "pods") or is_gpu(r))
    return "full" if any(0 < node.allocatable[r] <= used.get(r, 0) for r in limiting) else "mixed"


def _holder(backlog: Backlog, node: str) -> str | None:
    for each in sorted(
        backlog.cluster.reservations.on_node.get(node, ()), key=lambda r: r.kept_from
    ):
        if unit := backlog.queue.get(each.key):
            return f"{unit.pods[0].namespace}/{unit.pods[0].workload.name}"
    return None
