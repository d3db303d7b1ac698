"""Which running pods may be moved, and what their replacements will ask for."""

from collections.abc import Hashable, Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from podyard.model.devices.needs import imagined
from podyard.model.planning import SET_LABEL
from podyard.model.pod import Pod
from podyard.scheduler.filters import reservations
from podyard.scheduler.filters.registry import NODE_SELECTION
from podyard.scheduler.search.victims.budgets import DisruptionBudgets
from podyard.scheduler.search.victims.cost import Owned, is_slow
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices.amounts import DeviceAmounts
from podyard.scheduler.state.moves import Moves
from podyard.scheduler.state.node_table import MOST, Column
from podyard.scheduler.state.scope import DEFAULT_SCOPE
from podyard.scheduler.state.time_limits import job_of

# Nobody can tell when a replacement will start, and so whether it would end in time to backfill.
SCOPE = DEFAULT_SCOPE.without_backfill()

_KEEP_THEIR_REPLICAS = ("ReplicaSet", "ReplicationController", "StatefulSet")
_PLENTY = 2**20


class Movable:
    """Judges the pods that could be moved for one waiting pod."""

    def __init__(self, cluster: Cluster, waiting: Pod, *, unmarked_too: bool = False) -> None:
        """With `unmarked_too`, every pod is taken to be marked, which is only for advice."""
        self._cluster, self._priority, self._unmarked_too = cluster, waiting.priority, unmarked_too
        self._budgets = DisruptionBudgets(cluster, strict=True)
        self._room: dict[Hashable, tuple[int, Column, Mapping[str, int]]] = {}

    def on(self, node: str) -> Iterator[Pod]:
        """Yield the node's pods that could each be moved, if it had another place."""
        return filter(self.allows, self._cluster.occupants.get(node, {}).values())

    def allows(self, pod: Pod) -> bool:
        """Return whether evicting the occupant would cost nothing but its own restart."""
        cluster = self._cluster
        return (
            (pod.workload.movable or self._unmarked_too)
            and pod.uid in cluster.bound
            and pod.scheduler == cluster.settings.scheduler_name
            and pod.priority <= self._priority
            and not (pod.gang or SET_LABEL in pod.labels)  # their places depend on their mates'
            and not (pod.terminating or pod.exit or pod.uid in cluster.pending_eviction)
            and is_made_again(cluster, pod)
            # Its replacement would come before it has gone, and join the claim where it is.
            and not (pod.shape.devices and any(each.shared for each in pod.shape.devices.claims))
            and pod.uid not in cluster.index(Owned).by_owner
            and pod.uid not in cluster.preemptions.refused_deletions
            and not is_slow(cluster, pod)
            and not self._budgets.broken_by([pod])
        )

    def room_for(self, pod: Pod) -> int:
        """Return at most how many pods like this one the other nodes have room for."""
        cluster = self._cluster
        key = pod.shape, tuple(each.key for each in reservations.honoured(cluster, pod))
        if key not in self._room:
            copies = _copies(cluster, pod)
            self._room[key] = int(copies.sum()), copies, cluster.table.row_of
        total, copies, row_of = self._room[key]
        return total - int(copies[row_of[pod.node]]) if pod.node in row_of else total


def _copies(cluster: Cluster, pod: Pod) -> Column:
    """Return at most how many pods like this one each node would take."""
    copies = np.where(NODE_SELECTION.rejected_nodes(cluster, pod), 0, _PLENTY)
    for resource, amount in pod.shape.requests:
        copies = np.minimum(copies, cluster.table.free(resource) // min(amount, MOST + 1))
    if (spare := reservations.spare_copies(cluster, pod, SCOPE)) is not None:
        copies = np.minimum(copies, spare.clip(0, _PLENTY).astype(np.int64))
    return copies.clip(0)


def is_made_again(cluster: Cluster, pod: Pod) -> bool:
    """Return whether the pod's controller is known to replace it, and to count no failure."""
    owner = pod.controller
    if owner is None or cluster.index(Moves).unreliable.get(owner.uid, 0) > cluster.now:
        return False
    if owner.kind in _KEEP_THEIR_REPLICAS:
        return True
    job = job_of(cluster, pod)
    if job is None or job.end or job.suspend or job.terminating:
        return False
    is_winding_down = job.completions is None and job.succeeded > 0  # as a work queue does
    return not (is_winding_down or job.counts_evictions or job.may_fail_by_eviction)


def is_on_its_way_out(cluster: Cluster, pod: Pod) -> bool:
    """Return whether the occupant is terminating, and can be counted on to go soon."""
    return pod.terminating and not (cluster.is_overdue(pod) or is_slow(cluster, pod))


def stand_in_for(cluster: Cluster, pod: Pod) -> Pod:
    """Return the pod's replacement, as far as that can be known before it is made."""
    stand_in = replace(
        pod,
        uid=stand_in_uid(pod.uid),
        name=f"{pod.name} (room kept for its move)",
        node="",
        phase="Pending",
        started=None,
        bound=None,
        terminating=False,
        deletion_due=None,
        lifetime=replace(pod.lifetime, bound=None),
        devices=imagined(pod.devices, afresh=True),
    )
    return cluster.index(DeviceAmounts).derive(stand_in)


def stand_in_uid(uid: str) -> str:
    """Return the UID under which a place is kept for the replacement of this pod."""
    return f"moved/{uid}"
