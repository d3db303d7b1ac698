"""Finds room for the members that a gang creates once it runs, such as Spark's executors.

A task group says how many will come and how large they are. `minResources` gives only a total,
which is kept on as few nodes as possible, with its resources in proportion. Either way there is one
placeholder for each node, so the cost does not grow with the number of members.
"""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from podyard.model.constraints import Affinity, NodeAffinity, Toleration
from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.model.selectors import NodeSelector, NodeSelectorTerm, Requirement
from podyard.model.shape import Shape
from podyard.scheduler.filters import caps, resources
from podyard.scheduler.filters.gang_roles import FILTER as ROLES
from podyard.scheduler.filters.registry import EXCEPT_RESOURCES, FILTERS, NODE_SELECTION
from podyard.scheduler.scores import nearness
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.search.partial_plan import Places
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang, GangIndex
from podyard.scheduler.state.node_table import MOST, Mask, Scores
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.victim_policy import policy_for
from podyard.scheduler.values.allocation import Allocation, AllocationKind
from podyard.scheduler.values.unschedulable import UNSCHEDULABLE, Unschedulable

_ANY_TAINT = (Toleration(operator="Exists"),)
_PRE_FILTERS = FILTERS.without(ROLES)


def starting(cluster: Cluster, pod: Pod) -> Gang | None:
    """Return the pod's gang if it has yet to start, and must find room for later members."""
    gang = cluster.index(GangIndex).of(pod) if pod.gang else None
    return gang if gang and gang.spec.has_later_members and not gang.has_begun else None


def lacking(cluster: Cluster, gang: Gang | None, member: Pod, scope: Scope) -> Unschedulable | None:
    """Return why a gang that is `starting` has no room for its later members, if so."""
    found = find(cluster, gang, member, scope) if gang else None
    return found if isinstance(found, Unschedulable) else None


def find(
    cluster: Cluster, gang: Gang, member: Pod, scope: Scope, *, evicting: bool = False
) -> Places | Unschedulable:
    """Return stand-ins for the room that the gang lacks, with their nodes, or why it is not there.

    The members that are placed count towards that room. The cluster is left as it was found.
    """
    with cluster.begin():
        room = _Room(cluster, gang, member, scope, evicting)
        return room.take() or room.places


def keep(cluster: Cluster, gang: Gang, member: Pod) -> tuple[list[Allocation], bool]:
    """Allocate placeholders for as much of that room as is free. Also return whether all was.

    A pod of higher priority may take them, as it could evict the members that they stand for.
    """
    with cluster.begin():
        room = _Room(cluster, gang, member, DEFAULT_SCOPE, evicting=False)
        obstacle = room.take()
    kind = AllocationKind.PLACEHOLDER
    kept = [cluster.put(Allocation(pod, node, kind, awaits_gang=True)) for pod, node in room.places]
    return kept, obstacle is None


class _Room:
    def __init__(
        self, cluster: Cluster, gang: Gang, member: Pod, scope: Scope, evicting: bool
    ) -> None:
        self.places: Places = []
        self._cluster, self._gang, self._scope, self._evicting = cluster, gang, scope, evicting
        self._member = replace(member, uid=f"later/{gang.key}", node="", labels={})

    def take(self) -> Unschedulable | None:
        """Allocate all that can be had, and return why the rest cannot."""
        roles, total = self._gang.still_to_come()
        largest_first = sorted(roles, key=lambda each: each[0].requests, reverse=True)
        obstacles = [self._take_members(*each) for each in largest_first]
        obstacles.append(self._take_total(total) if total else None)
        return next(filter(None, obstacles), None)

    def _take_members(self, shape: Shape, count: int) -> Unschedulable | None:
        cluster, pod = self._cluster, replace(self._member, shape=shape)
        if why := self._pre_filter(pod, _times(shape.requests, count)):
            return why
        free = bounds.capacity(cluster, pod, self._scope)
        each = bounds.capacity(cluster, pod, self._scope, evicting=True) if self._evicting else free
        enough, left = int(each.sum()) >= count, count
        obstacle = None if enough else bounds.once_full(cluster, pod, self._scope)
        for row in self._best_first(free / count, each / count):
            if not left:
                break
            copies = min(int(each[row]), left)
            self._put(pod, _times(shape.requests, copies), row)
            left -= copies
        if obstacle is None:
            return None
        said = f"Its gang needs room for {count} later members, {count - left} would fit. "
        return replace(obstacle, message=said + obstacle.message)

    def _take_total(self, total: Amounts) -> Unschedulable | None:
        cluster, pod = self._cluster, self._for_total(total)
        if why := self._pre_filter(pod, total):
            return why
        names = [name for name, _ in total]
        left = np.array([float(min(amount, MOST)) for _, amount in total])
        allowed = ~EXCEPT_RESOURCES.rejected_nodes(cluster, pod, self._scope)
        free = np.array([resources.free(cluster, pod, name).clip(0) * allowed for name in names])
        within_reach = free.astype(np.float64)
        if self._evicting:
            policy = policy_for(cluster, pod, self._scope)
            within_reach = np.array([bounds.available(cluster, name, policy) for name in names])
            within_reach = within_reach.clip(0) * allowed
        parts = (within_reach / left[:, None]).min(axis=0)
        taken, whole = np.zeros_like(within_reach), left.copy()
        for row in self._best_first((free / left[:, None]).min(axis=0), parts):
            if not left.any():
                break
            taken[:, row] = np.minimum(np.floor(whole * parts[row] + 1e-6), left)
            left -= taken[:, row]
        for index in np.flatnonzero(left):  # its members differ, so one resource may lie elsewhere
            spare = within_reach[index] - taken[index]
            order = np.lexsort((-spare, ~taken.any(axis=0)))
            before = spare[order].cumsum() - spare[order]
            taken[index, order] += (left[index] - before).clip(0, spare[order])
            left[index] = max(left[index] - spare.sum(), 0)
        for row in np.flatnonzero(taken.any(axis=0)).tolist():
            amounts = [(name, int(n)) for name, n in zip(names, taken[:, row], strict=True) if n]
            self._put(pod, tuple(sorted([*amounts, ("pods", 1)])), row)
        if not left.any():
            return None
        short = ", ".join(resources.cause(names[index]) for index in np.flatnonzero(left))
        message = f"Its gang starts only when its minResources are free: {short}."
        return Unschedulable(UNSCHEDULABLE, message, FILTERS.events(cluster, pod, self._scope))

    def _for_total(self, total: Amounts) -> Pod:
        """Return a pod that may use the member's nodes, or any if those could never hold it all.

        A driver often runs in a small pool of its own, away from the GPUs of its executors.
        """
        own, table = self._member.shape, self._cluster.table
        affinity = Affinity(own.affinity.node_affinity)
        pod = replace(
            self._member, shape=Shape(total, own.node_selector, affinity, own.tolerations)
        )
        its_nodes: Mask = ~NODE_SELECTION.rejected_nodes(self._cluster, pod, self._scope)
        if all(table.allocatable(name)[its_nodes].sum(dtype=float) >= n for name, n in total):
            return pod
        return replace(pod, shape=Shape(total, tolerations=_ANY_TAINT))

    def _best_first(self, free: Scores, within_reach: Scores) -> Iterator[int]:
        """Yield the nodes that hold any part: the tightest that holds all, or else the roomiest.

        Those near the gang's members come before others, if it asks for a topology.
        """
        keys = [-within_reach, np.where(free >= 1, -1 - 1 / np.maximum(free, 1), -free)]
        if (distances := nearness.distances(self._cluster, self._member)) is not None:
            keys += [distances, free == 0]
        order = np.lexsort(keys)
        yield from order[within_reach[order] > 0].tolist()

    def _pre_filter(self, pod: Pod, requests: Amounts) -> Unschedulable | None:
        """Return why so much may not be had on any nodes, as when it would pass a cap."""
        whole = replace(pod, shape=replace(pod.shape, requests=requests))
        why = _PRE_FILTERS.pre_filter(self._cluster, whole, self._scope)
        return why and replace(why, requeue_on=(*why.requeue_on, *caps.events(self._cluster, pod)))

    def _put(self, like: Pod, requests: Amounts, row: int) -> None:
        """Allocate a stand-in that may use only this node."""
        node = self._cluster.table.nodes[row].name
        term = NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", (node,)),))
        affinity = Affinity(NodeAffinity(NodeSelector((term,))))
        pod = replace(
            like,
            uid=f"{like.uid}/{len(self.places)}",
            name=f"{self._gang.name} (room kept for its later members)",
            shape=Shape(requests, affinity=affinity, tolerations=like.shape.tolerations),
            controller=None,
            gang=None,
        )
        self._cluster.allocate(pod, node, AllocationKind.PLACEHOLDER)
        self.places.append((pod, node))


def _times(requests: Amounts, count: int) -> Amounts:
    return tuple((name, amount * count) for name, amount in requests)
