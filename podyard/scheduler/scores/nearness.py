"""A member of a gang that asks for a topology prefers the nodes nearest to the other members.

So replacements and extra members go to the racks, or else the blocks, that the gang already uses.
"""

from collections.abc import Mapping

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.state.topology.domain_counts import Counts
from podyard.scheduler.state.topology.levels import Request, grouping

_MOST_FOLLOWED = 64


def distances(cluster: Cluster, pod: Pod) -> Counts | None:
    """Return how far each node is from the pod's role, and after that from its gang."""
    if not pod.gang or not (gang := cluster.index(GangIndex).of(pod)) or not gang.nodes:
        return None
    role, found = pod.gang.role, None
    whole, own = gang.request(), gang.request(role)
    if whole.labels:
        found = cluster.index(_Followed).distances((gang.key, None), whole, gang.nodes)
    if own.labels and (nodes := gang.role_nodes.get(role)):
        from_role = cluster.index(_Followed).distances((gang.key, role), own, nodes)
        found = from_role if found is None else from_role * (len(whole.labels) + 1) + found
    return found


class _Members:
    """How many members of one gang or role each domain has."""

    def __init__(self, table: NodeTable, request: Request, nodes: Mapping[str, int]) -> None:
        self.table, self.request = table, request
        self._levels = [grouping(table, level) for level in request.levels]
        self._counts = [np.zeros(len(each.code_of), np.int64) for each in self._levels]
        self._distances: Counts | None = None
        for node, members in nodes.items():
            self.add(node, members)

    def add(self, node: str, members: int) -> None:
        if (row := self.table.row_of.get(node)) is None:
            return
        for level, counts in zip(self._levels, self._counts, strict=True):
            if (code := level.codes[row]) != level.code_of.get(None):
                before = counts[code]
                counts[code] = before + members
                if not (before and before + members):
                    self._distances = None

    def distances(self) -> Counts:
        """Return, for each node, at how many levels its domain has no member."""
        if self._distances is None:
            pairs = zip(self._levels, self._counts, strict=True)
            self._distances = np.sum([(counts == 0)[each.codes] for each, counts in pairs], axis=0)
        return self._distances


class _Followed:
    """An index of the gangs and roles that were last asked about."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._members: dict[tuple[str, str | None], _Members] = {}  # by gang and role

    def distances(
        self, key: tuple[str, str | None], request: Request, nodes: Mapping[str, int]
    ) -> Counts:
        table, members = self._cluster.table, self._members.get(key)
        if members is None or members.table is not table or members.request != request:
            recent = list(self._members.items())[-_MOST_FOLLOWED:]
            self._members = {other: each for other, each in recent if each.table is table}
            members = self._members[key] = _Members(table, request, nodes)
        return members.distances()

    def count(self, pod: Pod, node: str, sign: int) -> None:
        if pod.gang and not pod.terminating:
            for role in (None, pod.gang.role):
                if members := self._members.get((pod.gang.key, role)):
                    members.add(node, sign)
