"""Capacity that is kept for the missing members of a degraded gang.

A placeholder is an allocation that asks for a member's resources and host ports, and nothing else.
Where no node has that capacity, it counts on the node that is nearest to having it, so that what is
freed there is kept.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.model.shape import Shape
from podyard.scheduler.filters import planned_nodes
from podyard.scheduler.filters.registry import EXCEPT_RESOURCES, FILTERS
from podyard.scheduler.search.gangs import bounds, bulk
from podyard.scheduler.search.partial_plan import PartialPlan
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.search.work import BATCH
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang
from podyard.scheduler.state.node_table import MOST, Scores
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.allocation import Allocation, AllocationKind
from podyard.scheduler.values.steps import in_batches


def batches(members: Sequence[Pod]) -> Iterable[Sequence[Pod]]:
    """Return the members in lists to `keep` room for, one after another."""
    if bounds.too_complex(members, len(members)):
        return ()
    # A placeholder has no labels, so it would not bear on a later batch as its member would.
    relate = any(pod.shape.affinity.concerns_pods or pod.shape.spreads for pod in members)
    return [members] if relate else in_batches(members, BATCH)


def keep(
    cluster: Cluster, gang: Gang, members: Sequence[Pod], earlier: Sequence[Allocation]
) -> list[Allocation]:
    """Allocate a placeholder for each member that any node could take, and return them."""
    # A replacement keeps its capacity while its set is being planned.
    pods = [
        member
        if member.needs_node and not planned_nodes.pre_filter(cluster, member)
        else replace(member, uid=f"lost/{member.uid}", node="")
        for member in members
    ]
    plan = PartialPlan(cluster)
    with plan.transaction():
        chooser = _NodeChooser(plan, gang, earlier)
        for _, alike in groupby(pods, partial(FILTERS.equivalence_key, cluster)):
            chooser.place(list(alike))
        places = [(_placeholder_for(pod), node) for pod, node in plan.places()]
    return [cluster.allocate(pod, node, AllocationKind.PLACEHOLDER) for pod, node in places]


def kept_for(cluster: Cluster, gang: Gang) -> list[str]:
    """Return the UIDs of the gang's placeholders."""
    members = [*gang.waiting, *(pod.uid for pod in gang.lost)]
    uids = (f"{prefix}/{uid}" for uid in members for prefix in ("seat", "seat/lost"))
    return [uid for uid in uids if uid in cluster.allocations]


class _NodeChooser:
    def __init__(self, plan: PartialPlan, gang: Gang, earlier: Sequence[Allocation]) -> None:
        cluster, table = plan.cluster, plan.cluster.table
        self._plan, self._cluster = plan, cluster
        self._home = table.names().among(pod.node for pod in gang.lost)  # may be terminating
        # Capacity that the gang holds itself will never be freed for it.
        self._kept: dict[str, Scores] = defaultdict(lambda: np.zeros(len(table)))
        for pod in gang.running.values():
            self._add(self._kept, pod, pod.node)
        for each in earlier:
            self._add(self._kept, each.pod, each.node)
        # Beside a nomination, a placeholder gets only what is left once the victims have gone. With
        # more it would call for further victims; with less, those chosen would go in vain.
        nominated = {each.node for each in cluster.nominations()}
        self._nominated = table.names().among(nominated)
        self._leaving: dict[str, Scores] = defaultdict(lambda: np.zeros(len(table)))
        for node in nominated:
            for pod in cluster.occupants[node].values():
                if cluster.is_leaving(pod):
                    self._add(self._leaving, pod, node)

    def place(self, alike: list[Pod]) -> None:
        """Allocate equivalent members themselves, so that their constraints bear on the next."""
        plan, left, counted = self._plan, alike[::-1], len(self._plan)
        is_many = bulk.suits(self._cluster, left, DEFAULT_SCOPE)
        bulk.fill(plan, left, len(left), DEFAULT_SCOPE)
        while True:
            for pod, node in plan.places(counted):
                self._add(self._kept, pod, node)
            counted = len(plan)
            if not left:
                return
            choice = select_node(self._cluster, left[-1])
            nodes = [choice] if isinstance(choice, str) else self._nearest(left[-1])
            if not nodes:
                return
            at_once = is_many and len(nodes) > 1 and self._within_caps(left)
            for node in nodes[: len(left) if at_once else 1]:
                plan.put(left.pop(), node, DEFAULT_SCOPE)

    def _within_caps(self, alike: list[Pod]) -> bool:
        return not bounds.over_cap(self._cluster, [alike], len(alike), Scope(headroom=False))

    def _add(self, kept: dict[str, Scores], pod: Pod, node: str) -> None:
        if (row := self._cluster.table.row_of.get(node)) is not None:
            for resource, amount in pod.shape.requests:
                kept[resource][row] += min(amount, MOST)

    def _nearest(self, pod: Pod) -> list[str]:
        """Return the nodes that are about as near as any to having the capacity, in order."""
        cluster, table = self._cluster, self._cluster.table
        rejected = EXCEPT_RESOURCES.rejected_nodes(cluster, pod)
        shortfall = np.zeros(len(table))
        for resource, amount in pod.shape.requests:
            asked = float(min(amount, MOST))
            rejected |= table.allocatable(resource) < self._kept[resource] + asked
            shortfall += (asked - table.free(resource) - self._leaving[resource]).clip(0) / asked
        rejected |= self._nominated & (shortfall > 0)
        if rejected.all() or FILTERS.pre_filter(cluster, pod):
            return []
        freeing = self._home | self._nominated
        order = np.lexsort((shortfall, ~freeing, rejected))
        is_level = (
            ~rejected & (freeing == freeing[order[0]]) & (shortfall < shortfall[order[0]] + 1)
        )
        return [table.nodes[row].name for row in order[: max(is_level.sum(), 1)].tolist()]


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
