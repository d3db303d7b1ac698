"""The one list of filters. To add a filter, write its file, import it and list it here."""

import dataclasses
from functools import partial

from podyard.model.pod import Pod
from podyard.scheduler.filters import (
    caps,
    cordon,
    devices,
    equivalence,
    gang_roles,
    gates,
    headroom,
    hold,
    host_ports,
    maintenance,
    node_affinity,
    node_features,
    nominated,
    planned_nodes,
    plugins,
    pod_affinity,
    pod_anti_affinity,
    pool,
    reservations,
    resources,
    same_topology,
    spread,
    stuck_binds,
    taints,
    time_limit,
    unsupported,
    volume_affinity,
    volume_binding,
    volume_claims,
    volume_limits,
    volume_sharing,
    volume_zone,
    withdrawn,
)
from podyard.scheduler.filters.filter import Filter, FilterChain, Flags
from podyard.scheduler.state.by_kind import ByKind
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.allocation import Allocation, AllocationKind
from podyard.scheduler.values.unschedulable import Rejection


def _beside_nominees(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Run the filter that itself runs some of the others, and so cannot import the list."""
    return nominated.rejections(_CONFLICTING, cluster, pod, scope) if cluster.nominees.pods else []


# These judge a pod again where its devices would count as more than its requests say.
_BY_AMOUNTS = FilterChain(reservations.FILTER, caps.FILTER, headroom.FILTER)
FREE_DEVICES = dataclasses.replace(
    devices.FREE, rejections=partial(devices.rejections, _BY_AMOUNTS)
)

# A pod's reason is the first pre-filter's, and a node is put down to the first that rejects it.
FILTERS = FilterChain(
    withdrawn.FILTER,
    gates.FILTER,
    hold.FILTER,
    unsupported.FILTER,
    pool.FILTER,
    time_limit.FILTER,
    volume_claims.FILTER,
    cordon.FILTER,
    taints.FILTER,
    node_affinity.FILTER,
    devices.SUITABLE,
    plugins.FILTER,
    same_topology.FILTER,
    node_features.FILTER,
    maintenance.FILTER,
    host_ports.FILTER,
    resources.FILTER,
    FREE_DEVICES,
    stuck_binds.UNFENCED,
    volume_sharing.FILTER,
    volume_limits.FILTER,
    volume_affinity.FILTER,
    volume_binding.FILTER,
    volume_zone.FILTER,
    spread.FILTER,
    pod_affinity.FILTER,
    pod_anti_affinity.FILTER,
    pod_anti_affinity.OF_OCCUPANTS,
    Filter("nominated", rejections=_beside_nominees),
    reservations.FILTER,
    planned_nodes.FILTER,
    caps.FILTER,
    headroom.FILTER,
    stuck_binds.THROTTLE,
    gang_roles.FILTER,
    equivalence.FILTER,
)
EXCEPT_RESOURCES = FILTERS.without(resources.FILTER)
NODE_SELECTION = FILTERS.having(Flags.SELECTS_NODES)
_CONFLICTING = FILTERS.having(Flags.CONFLICTS_WITH_PEERS)


class Applicable(ByKind[FilterChain]):
    """The few filters that apply to each kind of pod. Most pods use few features."""

    def work_out(self, cluster: Cluster, pod: Pod) -> FilterChain:
        """Return the filters that judge this pod as `FILTERS` would."""
        return FILTERS.applying_to(cluster, pod)


def allocate(cluster: Cluster, pod: Pod, node: str, scope: Scope = DEFAULT_SCOPE) -> Allocation:
    """Give the pod capacity on a node that the filters allow, with the grants that they need."""
    kind = (
        AllocationKind.EXTENDER_OFFER if pod.uid in cluster.extender_pods else AllocationKind.BIND
    )
    grants = cluster.index(Applicable).of(pod).assume(cluster, pod, node, scope)
    if pod.shape.devices:
        pod = devices.as_granted(cluster, pod, node, grants)
    backfills = scope.reservations and reservations.backfills(cluster, pod, node)
    return cluster.allocate(pod, node, kind, grants, backfills=backfills)
