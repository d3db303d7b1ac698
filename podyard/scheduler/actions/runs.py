"""The action that places a run of lone pods in one step, just where one step each would put them.

While no room is kept for anyone and no parked unit can be woken, a placement changes only capacity,
use under caps, and the counts in topology domains. So each class is put through the filters once,
and then only those are followed. The first pod that needs more ends the run, and has its own step.
"""

from collections.abc import Hashable
from typing import NamedTuple

from podyard.model.pod import Pod
from podyard.scheduler.filters import caps
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.registry import Applicable
from podyard.scheduler.filters.stuck_binds import StuckBinds
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.scores import accelerators, ranking, replicas
from podyard.scheduler.scores.avoided import Avoided
from podyard.scheduler.search.candidates import CandidateCache
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.search.ranked_nodes import RankedNodes
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.topology.affinity_terms import AffinityTermIndex
from podyard.scheduler.values.allocation import Allocation, AllocationKind, Decision

_LONGEST = 256  # pods, which keeps the step short


class _Class(NamedTuple):
    """What holds throughout a run for the pods of one equivalence class."""

    key: Hashable
    filters: FilterChain
    nodes: RankedNodes
    is_capped: bool
    piles_up: bool  # a pod only raises its node's score, so the next goes there too if it fits


class Runs:
    """Places the pods that are next in the queue, for as long as they are simple."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self._cluster, self._queue = backlog, backlog.cluster, backlog.queue
        self._avoided = self._cluster.index(Avoided)
        self._terms = self._cluster.index(AffinityTermIndex)

    def attempt(self, first: Unit, most: int) -> Decision:
        """Place up to so many pods, from the first in the queue on, and take them out of it."""
        if not (self._may_join(first) and self._is_quiet()):
            return []
        placed: Decision = []
        try:
            self._place(first, min(most, _LONGEST), placed)
        except Exception:
            for allocation in placed:  # the driver will not hear of them
                self._backlog.release(allocation.pod.uid)
            raise
        return placed

    def _place(self, unit: Unit | None, most: int, placed: Decision) -> None:
        cluster, queue = self._cluster, self._queue
        classes: dict[int, _Class] = {}  # by the identity of the key, which is slow to hash
        revision = cluster.limits_revision
        while unit and not unit.gang and self._is_simple(pod := unit.pods[0]):
            known = classes.get(id(unit.equivalence_key))
            if known is None:
                known = self._judge(unit)
            elif known.is_capped and caps.pre_filter(cluster, pod):
                return
            if known is None or cluster.limits_revision != revision:
                return
            classes[id(known.key)] = known
            if (row := known.nodes.best_row()) is None:
                return
            node = cluster.table.nodes[row].name
            grants = known.filters.assume(cluster, pod, node)
            if known.piles_up and not grants and queue.has_one_tenant:
                room = _room(cluster, pod, row, most - len(placed))
                pods = queue.take_alike(unit.key, room, self._is_simple)
                allocations = [Allocation(each, node) for each in pods]
                placed += allocations
                cluster.put_all(allocations)
            else:
                placed.append(cluster.allocate(pod, node, AllocationKind.BIND, grants))
                queue.remove(unit.key)
            unit = queue.first() if len(placed) < most else None

    def _is_quiet(self) -> bool:
        """Return whether no room is kept for anyone, and no parked unit could get a turn."""
        backlog, cluster = self._backlog, self._cluster
        return not (
            not cluster.nodes
            or cluster.reservations.all
            or cluster.nominees.pods
            or cluster.planned_node_of
            or cluster.share_tree.headroom
            or cluster.settings.plugins
            or cluster.index(StuckBinds).unfenced
            or backlog.offers.nodes
            or backlog.gangs.recovering
            or self._queue.has_listeners
        )

    def _is_simple(self, pod: Pod) -> bool:
        """Return whether nothing sets the pod apart from the others of its class."""
        return not (
            pod.gang
            or pod.devices
            or pod.uid in self._cluster.extender_pods
            or (pod.controller and replicas.set_of(pod))
            or self._avoided.key(pod)
            or self._terms.preferred.selecting(pod)
        )

    def _may_join(self, unit: Unit) -> bool:
        """Return whether the unit's class can be part of a run, and has pods enough to gain."""
        cluster, pod = self._cluster, unit.pods[0]
        if unit.gang or not self._queue.is_fresh_with_peers(unit.key) or _needs_more(pod):
            return False
        # A pod that starts under a cap may requeue a parked class that is under it too.
        return not (self._backlog.parked.by_key and cluster.share_tree.payer(pod).caps)

    def _judge(self, unit: Unit) -> _Class | None:
        """Put a class through the filters. Return None if its pods need a step each."""
        cluster, pod = self._cluster, unit.pods[0]
        if not (self._may_join(unit) and (candidates := cluster.index(CandidateCache).of(pod))):
            return None
        filters = cluster.index(Applicable).of(pod)
        if filters.pre_filter(cluster, pod) or ranking.penalties(cluster, pod) != []:
            return None
        limits = filters.limits(cluster, pod)
        if limits is None:
            return None
        is_capped = bool(cluster.share_tree.payer(pod).caps)
        piles_up = cluster.settings.scoring.strategy == "pack" and not (is_capped or entangled(pod))
        nodes = RankedNodes(cluster.table, candidates, limits)
        return _Class(unit.equivalence_key, filters, nodes, is_capped, piles_up)


def _needs_more(pod: Pod) -> bool:
    """Return whether another pod could stop this one by more than capacity, caps and limits."""
    shape = pod.shape
    return bool(
        shape.host_ports
        or shape.volumes
        or shape.devices
        or shape.affinity.pod_affinity.required
        or not pod.workload.preemptible
    )


def _room(cluster: Cluster, pod: Pod, row: int, most: int) -> int:
    """Return how many such pods fit on the node, and would starve none of its accelerators."""
    for resource, amount in pod.shape.requests:
        most = min(most, cluster.table.free(resource).item(row) // amount)
    if accelerators.offered(cluster):
        for copies in range(2, most + 1):
            if accelerators.starved(cluster, pod, row, copies):
                return copies - 1
    return most
