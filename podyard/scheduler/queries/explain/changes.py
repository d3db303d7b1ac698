"""The smallest changes that would let a pod run. The cluster is left as it was found.

Each is tried against the filters before it is offered, and none has a part that could be left out.
The search goes in steps of bounded work, between which the cluster may change.
"""

from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from podyard.model.constraints import Toleration
from podyard.model.pod import Pod
from podyard.scheduler.filters import registry, resources
from podyard.scheduler.filters.cordon import CORDON
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queries.check.effort import steps_for
from podyard.scheduler.queries.explain.edits import (
    Edit,
    edits_of_node_health,
    edits_of_node_selection,
    edits_of_peer_constraints,
    edits_of_pre_filters,
    edits_of_requests,
    edits_of_taints,
    reshaped,
)
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Mask, NodeTable
from podyard.scheduler.state.time_limits import is_permanent, may_end
from podyard.scheduler.values.steps import Steps
from podyard.text import counted, some

_NODES_TRIED = 6
_PODS_NAMED = 3
_MAX_WORK = 5000  # in one step: passes of the filters, times the size of the pod's constraints


class Change(NamedTuple):
    """Edits, and pods that must leave, which together would let a pod fit one node."""

    edits: list[Edit]
    ending: list[Pod]  # that must leave the node
    node: str
    overdue: Sequence[Pod] = ()  # those of `ending` that are long past their grace period

    @property
    def size(self) -> int:
        """Return how many parts it has."""
        return len(self.edits) + len(self.ending)

    @property
    def lasting(self) -> list[Pod]:
        """Return those of `ending` that would not leave by themselves."""
        return [pod for pod in self.ending if not may_end(pod) or pod in self.overdue]

    @property
    def text(self) -> str:
        """Return it as advice."""
        parts = [edit.text for edit in self.edits]
        if finishing := [pod for pod in self.ending if pod not in self.lasting]:
            parts.append(f"wait for {counted(len(finishing), 'pod')} to end ({_names(finishing)})")
        if services := [pod for pod in self.lasting if pod not in self.overdue]:
            parts.append(f"scale down or move {counted(len(services), 'pod')} ({_names(services)})")
        if stuck := self.overdue:
            parts.append(
                f"clear {counted(len(stuck), 'pod')} stuck in Terminating ({_names(stuck)})"
            )
        return ", and ".join(parts)


def _names(pods: Sequence[Pod]) -> str:
    return some(sorted(pod.full_name for pod in pods), _PODS_NAMED)


def smallest_changes(cluster: Cluster, pod: Pod) -> Steps[list[Change]]:
    """Find a change to the pod and one to the cluster, smaller first, or else one to both."""
    of_pod = yield from change_of_pod(cluster, pod)
    if of_pod and of_pod.size == len(list(edits_of_pre_filters(pod))):  # nothing else is in its way
        return [of_pod] if of_pod.size else []
    of_cluster = yield from _search(cluster, pod, edit_pod=False, end_pods=True)
    found = [change for change in (of_pod, of_cluster) if change]
    if not found and (of_both := (yield from _search(cluster, pod, edit_pod=True, end_pods=True))):
        found = [of_both]
    return sorted(found, key=lambda change: change.size)


def change_of_pod(cluster: Cluster, pod: Pod) -> Steps[Change | None]:
    """Find the smallest change that leaves the cluster as it is."""
    return _search(cluster, pod, edit_pod=True, end_pods=False)


def _search(cluster: Cluster, pod: Pod, *, edit_pod: bool, end_pods: bool) -> Steps[Change | None]:
    """Try the most promising nodes, one a step, and return the smallest change found."""
    yield
    if not _affordable(pod, len([*edits_of_node_selection(pod), *edits_of_peer_constraints(pod)])):
        return None
    table, found = cluster.table, []
    for row in _promising_rows(cluster, pod, edit_pod, end_pods):
        yield
        row_now = cluster.table.row_of.get(table.nodes[row].name)
        if row_now is not None:
            found.append(_on_node(cluster, pod, row_now, edit_pod, end_pods))
    changes = filter(None, found)
    return min(changes, key=lambda change: (len(change.lasting), change.size), default=None)


def _on_node(cluster: Cluster, pod: Pod, row: int, edit_pod: bool, end_pods: bool) -> Change | None:
    table = cluster.table
    node, edits = table.nodes[row], list(edits_of_pre_filters(pod))
    ending: list[Pod] = []
    if edit_pod:
        edits += [
            *edits_of_node_selection(pod),
            *edits_of_peer_constraints(pod),
            *edits_of_taints(node.taints),
        ]
    if end_pods:
        edits += edits_of_node_health(pod, node)
        occupants = filterfalse(is_permanent, cluster.occupants.get(node.name, {}).values())
        # Those that come first are the first to be spared.
        ending = sorted(
            occupants,
            key=lambda o: (may_end(o) and not cluster.is_overdue(o), _relief(o, pod, table, row)),
        )
    if edit_pod:
        edits += _lower_requests_without(cluster, pod, row, ending)
    if not _affordable(pod, len(edits) + len(ending)):
        return None
    return _minimal(cluster, pod, row, edits, ending)


def _affordable(pod: Pod, passes: int) -> bool:
    shape = pod.shape
    size = steps_for(pod) + len(shape.node_selector) + len(shape.tolerations) // 8
    return passes * size <= _MAX_WORK


def _promising_rows(cluster: Cluster, pod: Pod, edit_pod: bool, end_pods: bool) -> list[int]:
    """Return the nodes that need the fewest kinds of change, and then those that lack least."""
    table = cluster.table
    taints = {t for each in table.grouped("taints", lambda node: node.taints).code_of for t in each}
    liftable = {t for t in taints | {CORDON} if (end_pods if t.is_passing else edit_pod)}
    # By key alone, since some values are timestamps, of which there may be thousands.
    lifted = tuple(Toleration(key, "Exists") for key in sorted({taint.key for taint in liftable}))

    def rejected(edits: Sequence[Edit], tolerated: tuple[Toleration, ...]) -> Mask:
        tolerations = pod.shape.tolerations + tolerated
        loose = reshaped(_edited(pod, edits), requests=(), tolerations=tolerations)
        return FILTERS.rejected_nodes(cluster, loose)

    allowed = [*edits_of_peer_constraints(pod), *(edits_of_node_selection(pod) if edit_pod else ())]
    hopeless = rejected(allowed, lifted)
    kinds = rejected(allowed, ()).astype(np.int64)
    for edit in allowed:
        kinds += rejected([other for other in allowed if other is not edit], lifted)
    shortfall = np.zeros(len(table))
    for resource, amount in pod.shape.requests:
        amount = min(amount, MOST)
        free = np.maximum(resources.free(cluster, pod, resource), 0)
        reach = table.allocatable(resource) if end_pods else free
        hopeless |= reach < (1 if edit_pod else amount)
        kinds += free < amount
        shortfall += np.maximum(amount - free, 0) / amount
    return [int(row) for row in np.lexsort((shortfall, kinds, hopeless))[:_NODES_TRIED]]


def _relief(other: Pod, pod: Pod, table: NodeTable, row: int) -> float:
    """Return how much of what the pod lacks on this node the other one holds."""
    held = dict(other.shape.requests)
    lacking = ((name, amount - int(table.free(name)[row])) for name, amount in pod.shape.requests)
    return sum(min(held.get(name, 0), lack) / lack for name, lack in lacking if lack > 0)


def _lower_requests_without(
    cluster: Cluster, pod: Pod, row: int, gone: Sequence[Pod]
) -> list[Edit]:
    with cluster.begin() as tx:
        tx.remove(*(other.uid for other in gone))
        return list(edits_of_requests(cluster, pod, row))


def _minimal(
    cluster: Cluster, pod: Pod, row: int, edits: list[Edit], ending: Sequence[Pod]
) -> Change | None:
    """Make every change, then take back each in turn that the pod can do without."""

    def fits(edited: Pod) -> bool:
        return (
            not FILTERS.pre_filter(cluster, edited)
            and not FILTERS.rejected_nodes(cluster, edited)[row]
        )

    with cluster.begin() as tx:
        tx.remove(*(other.uid for other in ending))
        if not fits(_edited(pod, edits)):
            return None
        for edit in list(edits):
            fewer = [other for other in edits if other is not edit]
            edits = fewer if fits(_edited(pod, fewer)) else edits
        edited, needed = _edited(pod, edits), []
        for other in ending:
            tx.restore(other.uid)
            if not fits(edited):
                tx.remove(other.uid)
                needed.append(other)
    # A pod's absence also hides its volume grants, which its end would not give back.
    rejections = registry.EXCEPT_RESOURCES.rejections(cluster, edited)
    if any(rejection.blocker is None and rejection.nodes[row] for rejection in rejections):
        return None
    return Change(
        edits, needed, cluster.table.nodes[row].name, list(filter(cluster.is_overdue, needed))
    )


def _edited(pod: Pod, edits: Sequence[Edit]) -> Pod:
    for edit in edits:
        pod = edit.apply(pod)
    return pod
