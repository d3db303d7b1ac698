"""Two pods on a node cannot share a host port, unless by protocol or by address."""

from collections import defaultdict
from functools import partial

from podyard.model.constraints import Port
from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.domain_counts import DomainCounts
from podyard.scheduler.state.topology.limits import Limit
from podyard.scheduler.values.unschedulable import Rejection

_CAUSE = "node(s) didn't have free ports for the requested pod ports"


class PortsInUse:
    """An index of the nodes on which each host port is in use."""

    def __init__(self, cluster: Cluster) -> None:
        self.by_number: dict[int, dict[Port, DomainCounts]] = defaultdict(
            lambda: defaultdict(DomainCounts)
        )

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count the host ports of a pod that comes or goes."""
        for port in set(pod.shape.host_ports):
            users = self.by_number[port.host_port]
            users[port].add(node, sign)
            if not users[port].on_node:
                del users[port]
            if not users:
                del self.by_number[port.host_port]


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes on which a port that the pod wants is in use."""
    if not pod.shape.host_ports:
        return []
    in_use = cluster.index(PortsInUse).by_number
    found = []
    for wanted in pod.shape.host_ports:
        for port, users in in_use.get(wanted.host_port, {}).items():
            if port.clashes_with(wanted):
                limit = Limit(users.by_label(cluster.table, None))
                is_user, excess = partial(_uses, port), limit.excess(port)
                found.append(Rejection(_CAUSE, limit.closed(), (), is_user, excess))
    return found


def _uses(port: Port, pod: Pod) -> bool:
    return port in pod.shape.host_ports


FILTER = Filter(
    "host_ports",
    Flags.CONFLICTS_WITH_PEERS,
    rejections=rejections,
    applies=lambda cluster, pod: pod.shape.host_ports,
)
