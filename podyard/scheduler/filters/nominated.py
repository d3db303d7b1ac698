"""A node must also suit a pod once the pods that another scheduler nominated for it are there.

As in kube-scheduler, only the node's own nominees are added. The resources filter counts the
capacity that they take.
"""

from collections import Counter, defaultdict

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import clashes, volume_sharing
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.spread_domains import peers_of
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.volumes.attached import Attached, disks_of
from podyard.scheduler.values.allocation import AllocationKind
from podyard.scheduler.values.events import NomineeLeft
from podyard.scheduler.values.unschedulable import Rejection

_CAUSE = "node(s) would not suit it beside a pod that another scheduler nominated"
# Each takes a pass of the filters. If there are more, the pod keeps off them all for now.
_MOST_NODES_TRIED = 16


def rejections(
    conflicting: FilterChain, cluster: Cluster, pod: Pod, scope: Scope
) -> list[Rejection]:
    """Reject the nodes that the `conflicting` filters would, with their nominees added."""
    table, found = cluster.table, []
    ahead: dict[str, list[Pod]] = defaultdict(list)
    for other in cluster.nominees.ahead_of(pod):
        if other.nominated_node in table.row_of:
            ahead[other.nominated_node].append(other)
    by_node = {
        node: nominees
        for node, nominees in ahead.items()
        if any(_may_clash(cluster, pod, other) for other in nominees)
        or _may_exceed_volume_limit(cluster, pod, nominees, table.row_of[node])
    }
    if len(by_node) > _MOST_NODES_TRIED:
        return [Rejection(_CAUSE, table.names().among(by_node), (NomineeLeft(),))]
    for node, nominees in by_node.items():
        with cluster.begin() as tx:
            for nominee in nominees:
                placeholder = replace(nominee, uid=f"nominee/{nominee.uid}", gang=None)
                tx.allocate(placeholder, node, AllocationKind.NOMINATION)
            row = table.row_of[node]
            here = [no for no in conflicting.rejections(cluster, pod, scope) if no.nodes[row]]
        found += [
            Rejection(_CAUSE, table.names().among([node]), no.requeue_on, no.blocker) for no in here
        ]
    return found


def _may_clash(cluster: Cluster, pod: Pod, other: Pod) -> bool:
    peers = (peers_of(each, pod) for each in pod.shape.spreads if each.is_hard)
    return (
        clashes.on_one_node(pod, other)
        or volume_sharing.share_exclusive_claim(cluster, pod, other)
        or any(selection.matches(other, cluster.store) for selection in peers)
        or bool(clashes.repelling_keys(cluster, pod, other))
        or bool(clashes.repelling_keys(cluster, other, pod))
    )


def _may_exceed_volume_limit(cluster: Cluster, pod: Pod, nominees: list[Pod], row: int) -> bool:
    drivers = {disk.driver for disk in disks_of(pod, cluster.store.get)}
    if not drivers:
        return False
    disks = (disk for each in (pod, *nominees) for disk in disks_of(each, cluster.store.get))
    needed = Counter(disk.driver for disk in disks)
    return any(needed[driver] > cluster.index(Attached).headroom(driver)[row] for driver in drivers)
