"""Following a change to some nodes without trying every parked class again.

Most classes are *local*: the filters judge each node for them by that node alone. Only the nodes
that have changed can help those, so they are offered like freed capacity. The rest are requeued.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
from msgspec.structs import replace

from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.filters import maintenance
from podyard.scheduler.filters.stuck_binds import StuckBinds
from podyard.scheduler.filters.usable_nodes import usable_nodes
from podyard.scheduler.queue.offers import Offers
from podyard.scheduler.queue.parked import ParkedClass, ParkedClasses
from podyard.scheduler.queue.scheduling_queue import SchedulingQueue
from podyard.scheduler.queue.sifting import Rows
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.guarantees import guarantees, guarantor
from podyard.scheduler.state.topology.affinity_terms import AffinityTermIndex
from podyard.scheduler.values.events import BorrowersChanged, HeadroomFreed

FEW_CLASSES = 100  # so many are all tried again, which brings their reasons up to date at once

_MOST_GROUPS = 200  # each costs a run of the filters, and those beyond are requeued
_EXACT = 2**53  # a float holds any smaller amount


@dataclass(eq=False)
class _Constraints:
    """All that decides which nodes some local classes could use, but for their sizes."""

    unoffered: frozenset[str]  # the resources that they request and no node has


class NodeChanges:
    """Moves the local classes to their new pools, with one run of the filters for those alike."""

    def __init__(
        self, cluster: Cluster, queue: SchedulingQueue, parked: ParkedClasses, offers: Offers
    ) -> None:
        self._cluster, self._queue, self._parked, self._offers = cluster, queue, parked, offers
        self._constraints: WeakValueDictionary[Hashable, _Constraints] = WeakValueDictionary()
        self._table: object = None  # as it was when a class was last parked or moved
        self._limits: object = None  # the guarantees, likewise

    def note(self, known: ParkedClass) -> None:
        """Record what a class that has just been parked asks of a node, if it is local."""
        cluster, pod, columns = self._cluster, known.first.pods[0], self._parked.columns
        self._table, self._limits = cluster.table, self._present_limits()
        known.constraints, columns["constraints"][known.row] = None, 0
        if known.first.gang or not _is_local(cluster, pod):
            return
        asked, unoffered = dict(pod.shape.requests), frozenset[str]()
        if not known.pool.size:
            unoffered = frozenset(r for r in asked if not cluster.table.allocatable(r).any())
        sizeless = replace(pod.shape, requests=(), images=())
        key = sizeless, tuple(asked), unoffered, known.lacks_nodes, maintenance.is_exempt(pod)
        known.constraints = self._constraints.setdefault(key, _Constraints(unoffered))
        columns["constraints"][known.row] = id(known.constraints)
        for resource in asked.keys() - unoffered:
            columns["asks", resource][known.row] = asked[resource]

    def follow(self, names: Sequence[str]) -> bool:
        """Requeue the classes that these nodes may help. Return False if that could be any."""
        cluster, parked = self._cluster, self._parked
        if _ties_nodes_together(cluster) or self._limits != self._present_limits():
            return False
        parked.follow_queue()
        nodes = [cluster.nodes[name] for name in names if name in cluster.nodes]
        for count, rows in enumerate(self._groups(nodes)):
            if not (count < _MOST_GROUPS and self._move(rows, nodes)):
                for row in rows.tolist():
                    self._queue.requeue_class(parked.at(row).key)
        self._table = cluster.table
        self._offers.offer(node.name for node in nodes)
        if cluster.share_tree.headroom:
            self._queue.requeue_for([HeadroomFreed(), BorrowersChanged()])
        return True

    def _groups(self, nodes: Sequence[Node]) -> Iterator[Rows]:
        """Yield the rows that have one pool and will have one pool, the largest groups first."""
        columns, pools = self._parked.columns, self._parked.pools.values()
        if not pools:
            return
        rows = np.concatenate([np.fromiter(pool.rows, np.intp, len(pool.rows)) for pool in pools])
        terms = [columns["pool"][rows], columns["constraints"][rows]]
        for resource in {resource for node in nodes for resource in node.allocatable}:
            if (asked := columns.get(("asks", resource))) is not None:
                sizes = sorted({min(node.allocatable.get(resource, 0), _EXACT) for node in nodes})
                terms.append(np.searchsorted(sizes, asked[rows]).astype(np.float64))
        order = np.lexsort(terms)
        starts = np.flatnonzero(np.diff(np.array(terms)[:, order]).any(axis=0)) + 1
        yield from sorted(np.split(rows[order], starts), key=len, reverse=True)

    def _move(self, rows: Rows, nodes: Sequence[Node]) -> bool:
        """Put a group in its new pool, or return False if it has to be tried again."""
        first = self._parked.at(int(rows[0]))
        constraints = first.constraints
        if not isinstance(constraints, _Constraints) or first.pool.table is not self._table:
            return False
        if any(node.allocatable.get(name) for name in constraints.unoffered for node in nodes):
            return False
        usable = usable_nodes(self._cluster, first.first.pods, by_size_alone=not first.lacks_nodes)
        if usable.any() != bool(first.pool.size):
            return False
        self._parked.move(rows, usable)
        return True

    def _present_limits(self) -> object:
        return self._cluster.share_tree.has_guarantees and guarantees(self._cluster).limits


def _is_local(cluster: Cluster, pod: Pod) -> bool:
    """Return whether a change to one node can help the pod on no other, and only by its room."""
    shape = pod.shape
    return not (
        pod.gang
        or pod.devices
        or shape.devices
        or shape.volumes
        or shape.spreads
        or shape.affinity.concerns_pods
        or any(amount >= _EXACT for _, amount in shape.requests)
        or pod.uid in cluster.allocations
        or pod.uid in cluster.planned_node_of
        or cluster.index(AffinityTermIndex).apart.selecting(pod)
        or guarantor(cluster, [pod])  # it may reclaim a node that is full
    )


def _ties_nodes_together(cluster: Cluster) -> bool:
    """Return whether something is in force by which no class can be taken to be local."""
    return bool(
        cluster.settings.plugins
        or cluster.nominees.pods
        or cluster.reservations.exclusive
        or cluster.index(StuckBinds).unfenced
    )
