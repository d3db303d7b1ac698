"""A node must also suit a pod once the pods that another scheduler nominated for it are there.

As in kube-scheduler, only the node's own nominees are added. The resources rule sees to their room.
"""

from collections import defaultdict

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.spread_domains import peers_of
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.values.allocation import AllocationKind
from podyard.scheduler.values.events import NomineeLeft
from podyard.scheduler.values.unschedulable import Rejection

_CAUSE = "node(s) would not suit it beside a pod that another scheduler nominated"
# Each takes a pass of the rules. If there are more, the pod keeps off them all for the time being.
_MOST_NODES_TRIED = 16


def rejections(
    conflicting: FilterChain, cluster: Cluster, pod: Pod, scope: Scope
) -> list[Rejection]:
    if not cluster.nominees.pods:
        return []
    table, found = cluster.table, []
    by_node: dict[str, list[Pod]] = defaultdict(list)
    for other in cluster.nominees.ahead_of(pod):
        node = other.nominated_node
        if node in table.row_of and _may_clash(cluster, pod, other):
            by_node[node].append(replace(other, uid=f"nominee/{other.uid}", gang=None))
    if len(by_node) > _MOST_NODES_TRIED:
        return [Rejection(_CAUSE, table.names().among(by_node), (NomineeLeft(),))]
    for node, nominees in by_node.items():
        with cluster.begin() as tx:
            for nominee in nominees:
                tx.allocate(nominee, node, AllocationKind.NOMINATION)
            row = table.row_of[node]
            here = [no for no in conflicting.rejections(cluster, pod, scope) if no.nodes[row]]
        found += [
            Rejection(_CAUSE, table.names().among([node]), no.requeue_on, no.blocker) for no in here
        ]
    return found


def _may_clash(cluster: Cluster, pod: Pod, other: Pod) -> bool:
    ours, theirs = pod.shape, other.shape
    if (ours.host_ports and theirs.host_ports) or (ours.volumes and theirs.volumes):
        return True
    peers = (peers_of(each, pod) for each in ours.spreads if each.is_hard)
    if any(selection.matches(other, cluster.store) for selection in peers):
        return True
    return _shuns(cluster, pod, other) or _shuns(cluster, other, pod)


def _shuns(cluster: Cluster, pod: Pod, other: Pod) -> bool:
    if not pod.shape.affinity.pod_anti_affinity.required:
        return False
    terms = terms_of(pod.namespace, pod.shape).apart
    return any(term.pods.matches(other, cluster.store) for term in terms)
