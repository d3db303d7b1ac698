"""Room that is kept for the missing members of a gang that is short.

A seat is a claim for a stand-in that asks for a member's room and nothing else. Where no node has
that room, it counts on the node that is nearest to having it, so that what frees there is kept.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.model.shape import Shape
from podyard.scheduler.filters import planned_nodes, registry
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.search.gangs.first_fit import Trial, trying
from podyard.scheduler.state.cluster import Allocation, AllocationKind, Cluster
from podyard.scheduler.state.gangs import Gang
from podyard.scheduler.state.node_table import MOST, Scores

_ABOVE_ALL = 2**31  # there is nothing in a seat to preempt


def keep(cluster: Cluster, gang: Gang, members: Sequence[Pod]) -> list[Allocation]:
    if bounds.too_complex(members, len(members)):
        return []
    with trying(cluster) as trial:
        seater = _Seater(trial, gang)
        for pod in members:
            # A replacement keeps its room while its set is being planned.
            here = pod.needs_node and not planned_nodes.hold(cluster, pod)
            seater.seat(pod if here else replace(pod, uid=f"lost/{pod.uid}", node=""))
        places = trial.places.copy()
    return [
        cluster.allocate(_stand_in(pod), node, AllocationKind.PLACEHOLDER) for pod, node in places
    ]


def kept_for(cluster: Cluster, gang: Gang) -> list[str]:
    """The UIDs of its stand-ins."""
    members = [*gang.waiting, *(pod.uid for pod in gang.lost)]
    uids = (f"{prefix}/{uid}" for uid in members for prefix in ("seat", "seat/lost"))
    return [uid for uid in uids if uid in cluster.allocations]


class _Seater:
    def __init__(self, trial: Trial, gang: Gang) -> None:
        self._trial, self._cluster = trial, trial.cluster
        cluster, table = trial.cluster, trial.cluster.table
        self._home = table.names().among(pod.node for pod in gang.lost)  # may be terminating
        # Room that the gang has itself will never free for it.
        self._kept: dict[str, Scores] = defaultdict(lambda: np.zeros(len(table)))
        for pod in gang.running.values():
            self._add(self._kept, pod, pod.node)
        # Beside a nomination, a seat has only what is left once the victims have gone. With more
        # it would call for further victims; with less, those chosen around it would go in vain.
        promised = {
            c.node for c in cluster.allocations.values() if c.kind is AllocationKind.NOMINATION
        }
        self._promised = table.names().among(promised)
        self._leaving: dict[str, Scores] = defaultdict(lambda: np.zeros(len(table)))
        for node in promised:
            for pod in cluster.occupants[node].values():
                if cluster.is_leaving(pod):
                    self._add(self._leaving, pod, node)

    def seat(self, pod: Pod) -> None:
        choice = registry.select_node(self._cluster, pod)
        node = choice if isinstance(choice, str) else self._nearest(pod)
        if node is not None:
            self._trial.put(pod, node)
            self._add(self._kept, pod, node)

    def _add(self, kept: dict[str, Scores], pod: Pod, node: str) -> None:
        if (row := self._cluster.table.row_of.get(node)) is not None:
            for resource, amount in pod.shape.requests:
                kept[resource][row] += min(amount, MOST)

    def _nearest(self, pod: Pod) -> str | None:
        cluster, table = self._cluster, self._cluster.table
        refused = registry.rejected_nodes(cluster, pod, registry.BESIDES_RESOURCES)
        shortfall = np.zeros(len(table))
        for resource, amount in pod.shape.requests:
            asked = float(min(amount, MOST))
            refused |= table.allocatable(resource) < self._kept[resource] + asked
            shortfall += (asked - table.free(resource) - self._leaving[resource]).clip(0) / asked
        refused |= self._promised & (shortfall > 0)
        if refused.all() or registry.held(cluster, pod):
            return None
        freeing = self._home | self._promised
        return table.nodes[int(np.lexsort((shortfall, ~freeing, refused))[0])].name


def _stand_in(pod: Pod) -> Pod:
    """With no labels, it satisfies nobody's affinity."""
    return replace(
        pod,
        uid=f"seat/{pod.uid}",
        name=f"{pod.name} (room kept for its gang)",
        shape=Shape(pod.shape.requests, host_ports=pod.shape.host_ports),
        labels={},
        controller=None,
        priority=_ABOVE_ALL,
        gang=None,
    )
