"""Judging a *guest*: a pod that kube-scheduler places, with our leave.

kube-scheduler writes our refusals on the pod, and tries it again whenever that text changes. So no
cause given here has a time or a count in it.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from podyard.model.planning import SET_LABEL
from podyard.model.pod import Pod
from podyard.scheduler.filters import (
    device_classes,
    node_features,
    pod_affinity,
    pool,
    registry,
    reservations,
    resources,
    spread,
    unsupported,
    volume_affinity,
    volume_binding,
    volume_claims,
    volume_zone,
)
from podyard.scheduler.plugin_runner import before_bind
from podyard.scheduler.scores import ranking
from podyard.scheduler.scores.avoided import Avoided
from podyard.scheduler.search.forecast import without_backfill
from podyard.scheduler.search.victims import proposals
from podyard.scheduler.state.cluster import AllocationKind, Cluster
from podyard.scheduler.state.gangs import Gang
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable

if TYPE_CHECKING:
    from podyard.scheduler.scheduler import Scheduler

TOP_MARK = 10
_UNKNOWN = -1  # in place of a row

# It binds volumes itself, and spread and affinity turn on its choices that we have yet to hear of.
# It also allocates devices, and knows which feature gates are on.
_LEFT_TO_KUBE_SCHEDULER = (
    *(pool.hold, unsupported.hold, volume_claims.hold),
    *(pool.rejections, spread.rejections, pod_affinity.rejections),
    *(device_classes.rejections, node_features.rejections),
    *(volume_affinity.rejections, volume_binding.rejections, volume_zone.rejections),
)
_HOLDS = tuple(hold for hold in registry.HOLDS if hold not in _LEFT_TO_KUBE_SCHEDULER)


def _resource_refusals(cluster: Cluster, pod: Pod) -> list[Rejection]:
    """Judge resources, but for those that kube-scheduler allocates through a DeviceClass."""
    backed = device_classes.backed(cluster, pod)
    if not backed:
        return resources.rejections(cluster, pod)
    found = []
    for resource, amount in pod.shape.requests:
        asking = replace(pod, shape=replace(pod.shape, requests=((resource, amount),)))
        counted = resource not in backed or cluster.table.allocatable(resource) > 0
        found += [
            no._replace(nodes=no.nodes & counted) for no in resources.rejections(cluster, asking)
        ]
    return found


_RULES = tuple(
    _resource_refusals if rule is resources.rejections else rule
    for rule in registry.RULES
    if rule not in _LEFT_TO_KUBE_SCHEDULER
)
_BESIDES_BOOKING = tuple(rule for rule in _RULES if rule is not reservations.rejections)
_ASK_US = "`podyard explain` says why"


class ExtenderQueries:
    """The part of the view that answers kube-scheduler's calls. Nodes are given by name."""

    def __init__(self, scheduler: "Scheduler") -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._looked_up: tuple[Sequence[str], NodeTable, NDArray[np.intp]] | None = None

    def unknown(self, names: Sequence[str]) -> list[str]:
        """Return the names of which the scheduler knows no node."""
        return _named(names, np.flatnonzero(self._rows(names) == _UNKNOWN))

    def rejections(self, pod: Pod, names: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Return the causes by node: first where preemption may help, then where it cannot.

        An unknown node is left out, unless the cause holds for every node.
        """
        found = rejections(self._scheduler, pod)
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
            scores[known] = marks(self._cluster, pod, rows[known])
        return list(scores.tolist())

    def preemption_nodes(
        self, pod: Pod, victims: Mapping[str, Sequence[str]]
    ) -> tuple[list[str], list[str]]:
        """Return the nodes that the pod may use once their victims go, and the best of those."""
        cluster = self._cluster
        usable = worth_preempting(self._scheduler, pod, proposals.permitted(cluster, pod, victims))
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


def _named(names: Sequence[str], positions: NDArray[np.intp]) -> list[str]:
    return list(map(names.__getitem__, positions.tolist()))


def rejections(scheduler: "Scheduler", pod: Pod) -> list[Rejection] | str:
    """A text is the cause of a hold on every node. Only a refusal with a blocker is resolvable.

    Room that is kept for the pod is taken to be still allowed.
    """
    cluster = scheduler.cluster
    if cause := _held(scheduler, pod):
        return cause
    allocation = cluster.allocations.get(pod.uid)
    if allocation and is_steered(cluster, pod):
        elsewhere = ~cluster.table.names().among([allocation.node])
        return [Rejection(f"its room is kept on node {allocation.node}", elsewhere)]
    with cluster.without(pod.uid):
        found = [no for rule in _RULES for no in _refusals_by(rule, cluster, pod)]
    if (
        allocation and allocation.kind is AllocationKind.HOLD
    ):  # a reservation yields to room that is already kept
        elsewhere = ~cluster.table.names().among([allocation.node])
        return [no._replace(nodes=no.nodes & elsewhere) for no in found]
    return found


def is_steered(cluster: Cluster, pod: Pod) -> bool:
    """Whether it must go where its room is kept. For any other guest, that is only an offer."""
    allocation = cluster.allocations.get(pod.uid)
    in_a_set = pod.gang is not None or pod.uid in cluster.planned_node_of
    return in_a_set and allocation is not None and allocation.kind is not AllocationKind.NOMINATION


def still_allowed(cluster: Cluster, pod: Pod, node: str) -> bool:
    """Of a guest whose claim on the node has been taken away for the moment."""
    return not _hold(cluster, pod) and registry.allows(cluster, pod, node, _BESIDES_BOOKING)


def worth_preempting(
    scheduler: "Scheduler", pod: Pod, victims: Mapping[str, Iterable[str]]
) -> list[str]:
    """The nodes that we would let it have once those UIDs had gone.

    A node where that breaks a gang is named only if there is no other. None is named if it has room
    already, which kube-scheduler's sample of the nodes may have left out.
    """
    cluster = scheduler.cluster
    if _held(scheduler, pod) or (
        pod.uid in cluster.allocations and not cluster.nomination(pod.uid)
    ):
        return []
    sparing, breaking = list[str](), list[str]()
    with cluster.without(pod.uid), without_backfill(cluster):
        for node, uids in victims.items():
            going = [cluster.bound[uid] for uid in uids if uid in cluster.bound]
            with cluster.without(*(victim.uid for victim in going)):
                if registry.allows(cluster, pod, node, _RULES) and _may_be_bound(
                    cluster, pod, node
                ):
                    gangs = filter(None, (scheduler.gangs.of_pod.get(each.uid) for each in going))
                    (breaking if any(map(_is_broken, gangs)) else sparing).append(node)
    return sparing or breaking


def marks(cluster: Cluster, pod: Pod, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """From 0 to 10, in the order that we would choose. Only the very best get 10."""
    offered = np.zeros(len(cluster.table), dtype=np.bool_)
    offered[rows] = True
    with cluster.without(pod.uid):
        tiers = ranking.tiers(cluster, pod, offered)
        keys = np.array([tier[rows] for tier in reversed(tiers)])
    order = np.lexsort(keys) if len(keys) > 1 else keys[0].argsort()  # which is far quicker
    ranks = np.zeros(len(rows), dtype=np.intp)
    ranks[order[1:]] = np.diff(keys[:, order]).any(axis=0).cumsum()
    best = ranks.max()
    return TOP_MARK * ranks // best if best else ranks + TOP_MARK


def _held(scheduler: "Scheduler", pod: Pod) -> str | None:
    cluster = scheduler.cluster
    with cluster.without(pod.uid):
        wait = _hold(cluster, pod)
    if wait:
        return wait.message if wait.gist[1] == wait.message else f"{wait.reason}; {_ASK_US}"
    if SET_LABEL in pod.labels and pod.uid not in scheduler.pending:
        return "it belongs to a planned set, and is not found in the cluster"
    gang = scheduler.gangs.of_pod.get(pod.uid)
    if pod.gang is None or (gang and scheduler.gangs.key_of(pod.uid) == pod.uid):
        return None
    if gang and isinstance(gang.terms, Unschedulable):
        return gang.terms.message
    return f"gang {pod.gang.name} cannot be placed whole yet; {_ASK_US}"


def _may_be_bound(cluster: Cluster, pod: Pod, node: str) -> bool:
    return not isinstance(before_bind.ask(cluster, pod, node), Unschedulable)


def _is_broken(gang: Gang) -> bool:
    minimum = gang.minimum
    return isinstance(minimum, int) and bool(gang.present) and gang.missing(minimum) > 0


def _hold(cluster: Cluster, pod: Pod) -> Unschedulable | None:
    return next(filter(None, (hold(cluster, pod) for hold in _HOLDS)), None)


def _refusals_by(rule: registry.Rule, cluster: Cluster, pod: Pod) -> Sequence[Rejection]:
    found = rule(cluster, pod)
    if rule is _resource_refusals:  # preemption knows that any pod may free some, and needs no test
        return [rejection._replace(blocker=lambda _: True) for rejection in found]
    return found
