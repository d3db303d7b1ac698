"""Capacity that is kept for the missing members of a degraded gang.

A placeholder is an allocation that asks for a member's resources and host ports, and nothing else.
Where no node has that capacity, it counts on the node that is nearest to having it, so that what is
freed there is kept.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.model.shape import Shape
from podyard.scheduler.filters import planned_nodes, registry
from podyard.scheduler.filters.registry import EXCEPT_RESOURCES, FILTERS
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang
from podyard.scheduler.state.node_table import MOST, Scores
from podyard.scheduler.values.allocation import Allocation, AllocationKind


def keep(cluster: Cluster, gang: Gang, members: Sequence[Pod]) -> list[Allocation]:
    """Allocate a placeholder for each member that any node could take, and return them."""
    if bounds.too_complex(members, len(members)):
        return []
    places = []
    with cluster.begin():
        chooser = _NodeChooser(cluster, gang)
        for member in members:
            # A replacement keeps its capacity while its set is being planned.
            waits = member.needs_node and not planned_nodes.pre_filter(cluster, member)
            pod = member if waits else replace(member, uid=f"lost/{member.uid}", node="")
            if node := chooser.place(pod):
                places.append((_placeholder_for(pod), node))
    return [cluster.allocate(pod, node, AllocationKind.PLACEHOLDER) for pod, node in places]


def kept_for(cluster: Cluster, gang: Gang) -> list[str]:
    """Return the UIDs of the gang's placeholders."""
    members = [*gang.waiting, *(pod.uid for pod in gang.lost)]
    uids = (f"{prefix}/{uid}" for uid in members for prefix in ("seat", "seat/lost"))
    return [uid for uid in uids if uid in cluster.allocations]


class _NodeChooser:
    def __init__(self, cluster: Cluster, gang: Gang) -> None:
        self._cluster, table = cluster, cluster.table
        self._home = table.names().among(pod.node for pod in gang.lost)  # may be terminating
        # Capacity that the gang holds itself will never be freed for it.
        self._kept: dict[str, Scores] = defaultdict(lambda: np.zeros(len(table)))
        for pod in gang.running.values():
            self._add(self._kept, pod, pod.node)
        # Beside a nomination, a placeholder gets only what is left once the victims have gone. With
        # more it would call for further victims; with less, those chosen would go in vain.
        nominated = {each.node for each in cluster.nominations()}
        self._nominated = table.names().among(nominated)
        self._leaving: dict[str, Scores] = defaultdict(lambda: np.zeros(len(table)))
        for node in nominated:
            for pod in cluster.occupants[node].values():
                if cluster.is_leaving(pod):
                    self._add(self._leaving, pod, node)

    def place(self, pod: Pod) -> str | None:
        """Allocate the member itself, so that its constraints bear on the next. Return its node."""
        choice = select_node(self._cluster, pod)
        node = choice if isinstance(choice, str) else self._nearest(pod)
        if node is not None:
            registry.allocate(self._cluster, pod, node)
            self._add(self._kept, pod, node)
        return node

    def _add(self, kept: dict[str, Scores], pod: Pod, node: str) -> None:
        if (row := self._cluster.table.row_of.get(node)) is not None:
            for resource, amount in pod.shape.requests:
                kept[resource][row] += min(amount, MOST)

    def _nearest(self, pod: Pod) -> str | None:
        cluster, table = self._cluster, self._cluster.table
        rejected = EXCEPT_RESOURCES.rejected_nodes(cluster, pod)
        shortfall = np.zeros(len(table))
        for resource, amount in pod.shape.requests:
            asked = float(min(amount, MOST))
            rejected |= table.allocatable(resource) < self._kept[resource] + asked
            shortfall += (asked - table.free(resource) - self._leaving[resource]).clip(0) / asked
        rejected |= self._nominated & (shortfall > 0)
        if rejected.all() or FILTERS.pre_filter(cluster, pod):
            return None
        freeing = self._home | self._nominated
        return table.nodes[int(np.lexsort((shortfall, ~freeing, rejected))[0])].name


def _placeholder_for(pod: Pod) -> Pod:
    """Return the pod without its labels, so that it satisfies nobody's affinity."""
    return replace(
        pod,
        uid=f"seat/{pod.uid}",
        name=f"{pod.name} (room kept for its gang)",
        shape=Shape(pod.shape.requests, host_ports=pod.shape.host_ports),
        labels={},
        controller=None,
        gang=None,
    )
