"""Judge an extender pod: one that kube-scheduler places, and asks podyard about.

kube-scheduler writes our rejections on the pod, and tries it again whenever that text changes. So
no cause given here has a time or a count in it.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import repeat

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from podyard.model.planning import SET_LABEL
from podyard.model.pod import Pod
from podyard.scheduler.filters import devices, registry, resources
from podyard.scheduler.filters.filter import Filter, FilterChain, Flags
from podyard.scheduler.plugin_runner import before_bind
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.scores import ranking
from podyard.scheduler.scores.avoided import Avoided
from podyard.scheduler.search.victims import proposals
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices.amounts import reporting
from podyard.scheduler.state.gangs import Gang
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.allocation import AllocationKind
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable

_TOP_SCORE = 10
_UNKNOWN = -1  # in place of a row
_ASK_US = "`podyard explain` says why"


def _resource_rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Judge resources, but for those that kube-scheduler allocates as devices."""
    if needs := pod.shape.devices:
        found, backed = [], {each.resource for each in needs.backed}
        for resource, amount in needs.stated:
            asking = replace(pod, shape=replace(pod.shape, requests=((resource, amount),)))
            counted = resource not in backed or reporting(cluster.table, resource)
            rejections = resources.rejections(cluster, asking, scope)
            found += [replace(each, nodes=each.nodes & counted) for each in rejections]
    else:
        found = resources.rejections(cluster, pod, scope)
    # A rejection with a blocker is resolvable, and evicting any pod may free resources.
    return [replace(each, blocker=lambda _: True) for each in found]


# The filters that apply to an extender pod.
FILTERS = FilterChain(
    *registry.FILTERS.lacking(Flags.LEFT_TO_KUBE_SCHEDULER).replacing(
        resources.FILTER, dataclasses.replace(resources.FILTER, rejections=_resource_rejections)
    ),
    Filter("device_caps", pre_filter=devices.uncounted, rejections=devices.over_caps),
)


class ExtenderQueries:
    """The part of the view that answers kube-scheduler's calls. Nodes are given by name."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self._cluster = backlog, backlog.cluster
        self._looked_up: tuple[Sequence[str], NodeTable, NDArray[np.intp]] | None = None

    def unknown(self, names: Sequence[str]) -> list[str]:
        """Return the names of which the scheduler knows no node."""
        return _named(names, np.flatnonzero(self._rows(names) == _UNKNOWN))

    def rejections(self, pod: Pod, names: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Return the causes by node: first where preemption may help, then where it cannot.

        An unknown node is left out, unless the cause holds for every node.
        """
        found = self._rejections(pod)
        if isinstance(found, str):
            return {}, dict.fromkeys(names, found.removesuffix("."))
        resolvable: dict[str, str] = {}
        unresolvable: dict[str, str] = {}
        rows = self._rows(names)
        left = np.flatnonzero(rows != _UNKNOWN)
        for rejection in sorted(found, key=lambda each: each.blocker is not None):
            rejected = rejection.nodes[rows[left]]
            causes = resolvable if rejection.blocker else unresolvable
            causes |= dict.fromkeys(_named(names, left[rejected]), rejection.cause)
            left = left[~rejected]
        return resolvable, unresolvable

    def scores(self, pod: Pod, names: Sequence[str]) -> list[int]:
        """Score the nodes from 0 to 10, in our order. Only the best get 10, and unknown ones 0."""
        rows = self._rows(names)
        scores, known = np.zeros(len(rows), dtype=np.intp), rows != _UNKNOWN
        if known.any():
            scores[known] = _scores(self._cluster, pod, rows[known])
        return list(scores.tolist())

    def preemption_nodes(
        self, pod: Pod, victims: Mapping[str, Sequence[str]]
    ) -> tuple[list[str], list[str]]:
        """Return the nodes that the pod may use once their victims go, and the best of those."""
        cluster = self._cluster
        usable = self._worth_preempting(pod, proposals.permitted(cluster, pod, victims))
        return usable, proposals.preferred(cluster, pod, {node: victims[node] for node in usable})

    def avoided(self, pod: Pod) -> Set[str]:
        """Return the nodes that have lately given the pod a cause to avoid them."""
        return self._cluster.index(Avoided).times(pod).keys()

    def _rows(self, names: Sequence[str]) -> NDArray[np.intp]:
        """Look up the names. That is most of a call's cost, so the last list's rows are kept."""
        table, last = self._cluster.table, self._looked_up
        if last is None or last[0] is not names or last[1] is not table:
            rows = np.fromiter(map(table.row_of.get, names, repeat(_UNKNOWN)), np.intp, len(names))
            last = self._looked_up = names, table, rows
        return last[2]

    def _rejections(self, pod: Pod) -> list[Rejection] | str:
        """Return the rejections, or the one cause that holds for every node."""
        cluster = self._cluster
        if cause := self._pre_filter(pod):
            return cause
        allocation = cluster.allocations.get(pod.uid)
        if allocation and allocation.kind is not AllocationKind.NOMINATION:
            elsewhere = ~cluster.table.names().among([allocation.node])
            # For any other pod, the node of its allocation is only an offer.
            if pod.gang or pod.uid in cluster.planned_node_of:
                return [Rejection(f"its room is kept on node {allocation.node}", elsewhere)]
        with cluster.begin() as tx:
            tx.remove(pod.uid)
            found = FILTERS.rejections(cluster, pod)
        if allocation and allocation.kind is AllocationKind.EXTENDER_OFFER:
            # Its own node stays allowed, since a reservation yields to earlier allocations.
            return [replace(each, nodes=each.nodes & elsewhere) for each in found]
        return found

    def _pre_filter(self, pod: Pod) -> str | None:
        """Return why no node would do, in words that stay the same from call to call."""
        backlog = self._backlog
        with self._cluster.begin() as tx:
            tx.remove(pod.uid)
            why = FILTERS.pre_filter(self._cluster, pod)
        if why:
            return why.message if why.gist[1] == why.message else f"{why.reason}; {_ASK_US}"
        if SET_LABEL in pod.labels and pod.uid not in backlog.pending:
            return "it belongs to a planned set, and is not found in the cluster"
        gang = backlog.gangs.of_pod.get(pod.uid)
        if pod.gang is None or (gang and backlog.gangs.key_of(pod.uid) == pod.uid):
            return None
        if gang and isinstance(gang.placeable_minimum, Unschedulable):
            return gang.placeable_minimum.message
        return f"gang {pod.gang.name} cannot be placed whole yet; {_ASK_US}"

    def _worth_preempting(self, pod: Pod, victims: Mapping[str, Iterable[str]]) -> list[str]:
        """Return the nodes that the pod could have once those UIDs had gone.

        A node where that breaks a gang is named only if there is no other. None is named if the pod
        has an allocation already, which kube-scheduler's sample of the nodes may have left out.
        """
        cluster, gang_of = self._cluster, self._backlog.gangs.of_pod
        allocated = pod.uid in cluster.allocations and not cluster.nomination(pod.uid)
        if allocated or self._pre_filter(pod):
            return []
        sparing, breaking = list[str](), list[str]()
        scope = DEFAULT_SCOPE.without_backfill()
        for node, uids in victims.items():
            going = [uid for uid in uids if uid in cluster.bound]
            with cluster.begin() as tx:
                tx.remove(pod.uid, *going)
                if FILTERS.allows(cluster, pod, node, scope) and _may_be_bound(cluster, pod, node):
                    gangs = filter(None, map(gang_of.get, going))
                    (breaking if any(map(_is_broken, gangs)) else sparing).append(node)
        return sparing or breaking


def _named(names: Sequence[str], positions: NDArray[np.intp]) -> list[str]:
    return list(map(names.__getitem__, positions.tolist()))


def _scores(cluster: Cluster, pod: Pod, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    offered = np.zeros(len(cluster.table), dtype=np.bool_)
    offered[rows] = True
    with cluster.begin() as tx:
        tx.remove(pod.uid)
        tiers = ranking.tiers(cluster, pod, offered)
        keys = np.array([tier[rows] for tier in reversed(tiers)])
    order = np.lexsort(keys) if len(keys) > 1 else keys[0].argsort()  # which is far quicker
    ranks = np.zeros(len(rows), dtype=np.intp)
    ranks[order[1:]] = np.diff(keys[:, order]).any(axis=0).cumsum()
    best = ranks.max()
    return _TOP_SCORE * ranks // best if best else ranks + _TOP_SCORE


def _may_be_bound(cluster: Cluster, pod: Pod, node: str) -> bool:
    return not isinstance(before_bind.ask(cluster, pod, node), Unschedulable)


def _is_broken(gang: Gang) -> bool:
    minimum = gang.minimum
    return isinstance(minimum, int) and bool(gang.present) and gang.missing(minimum) > 0
