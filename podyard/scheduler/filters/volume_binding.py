"""On its node, each claim that waits for a consumer must have a volume or be able to get one."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from podyard.model.pod import Pod
from podyard.model.selectors import LabelSelector, NodeSelectorTerm, Requirement
from podyard.model.storage import PersistentVolume
from podyard.model.storage_drivers import CsiDriver, StorageCapacity, StorageClass
from podyard.model.storage_migration import Terms
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Column, Mask, NodeTable
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.volumes.claims import claim_events, mask_of, reaching, rows_reaching
from podyard.scheduler.state.volumes.plan import options
from podyard.scheduler.values.allocation import VolumeGrant
from podyard.scheduler.values.events import GrantsChanged, KindChanged
from podyard.scheduler.values.unschedulable import Rejection
from podyard.scheduler.values.volumes import Declined

_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_SPACE = "node(s) did not have enough free storage"
_DECLINED = "node(s) were just turned down by the volume's provisioner"
_VOLUME_EVENTS = (
    KindChanged(PersistentVolume),
    KindChanged(StorageClass),
    GrantsChanged(VolumeGrant),
)
_CAPACITY_EVENTS = KindChanged(CsiDriver), KindChanged(StorageCapacity)


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes on which one of the pod's unbound claims could not get a volume."""
    if not pod.shape.volumes or not (plan := options(cluster, pod)):
        return []
    table, store = cluster.table, cluster.store
    no_volume, no_space, declined = np.zeros((3, len(table)), dtype=np.bool_)
    for option in plan:
        if option.selected_node is not None:
            no_volume |= ~_named(table, [option.selected_node])
        needs_new = option.needs_new
        storage_class = store.get(StorageClass, option.claim.storage_class)
        if storage_class is None or not storage_class.provisions:
            no_volume |= needs_new
            continue
        no_volume |= needs_new & ~reaching(table, storage_class.topologies)
        lately = store.get(Declined, option.claim.name, pod.namespace)
        if lately and option.selected_node is None:
            declined |= needs_new & _named(table, lately.nodes)
        driver = store.get(CsiDriver, storage_class.provisioner)
        if driver and driver.reports_capacity:
            largest = _largest_volume(cluster, storage_class.name)
            no_space |= needs_new & (largest < min(option.claim.size, MOST + 1))
    requeue_on = *claim_events(pod), *_VOLUME_EVENTS
    may_be_nominees = cluster.pending_eviction and cluster.grants(VolumeGrant)
    blocker = partial(_is_nominated_with_volumes, cluster) if may_be_nominees else None
    return [
        Rejection(_NO_VOLUME, no_volume, requeue_on, blocker),
        Rejection(_NO_SPACE, no_space & ~no_volume, (*requeue_on, *_CAPACITY_EVENTS)),
        Rejection(
            _DECLINED, declined & ~(no_volume | no_space), (*requeue_on, KindChanged(Declined))
        ),
    ]


def assume(cluster: Cluster, pod: Pod, node: str, scope: Scope) -> tuple[VolumeGrant, ...]:
    """Return, for each unbound claim, the volume that it gets on the node or that it needs one."""
    if not pod.shape.volumes:
        return ()
    grants = []
    for option in options(cluster, pod):
        claim, volume = option.claim, option.volume_on(cluster.table.row_of[node])
        grants.append(
            VolumeGrant(claim.namespace, claim.name, claim.uid, node, volume.name if volume else "")
        )
    return tuple(grants)


def _is_nominated_with_volumes(cluster: Cluster, pod: Pod) -> bool:
    nomination = cluster.nomination(pod.uid)
    return nomination is not None and bool(nomination.volume_grants)


def _named(table: NodeTable, names: Iterable[str]) -> Mask:
    return mask_of(table, [table.row_of[name] for name in names if name in table.row_of])


def _largest_volume(cluster: Cluster, storage_class: str) -> Column:
    """Return the largest volume that the class's driver says it can make for each node."""
    table, store = cluster.table, cluster.store

    def compute() -> Column:
        largest = np.full(len(table), -1, dtype=np.int64)
        for capacity in store.all(StorageCapacity).values():
            if capacity.storage_class == storage_class and capacity.nodes is not None:
                rows = rows_reaching(table, _as_affinity(capacity.nodes))
                largest[rows] = np.maximum(largest[rows], min(capacity.largest, MOST))
        return largest

    return table.fixed(("largest volume", storage_class, store.revision(StorageCapacity)), compute)


def _as_affinity(selector: LabelSelector) -> Terms | None:
    equal = (Requirement(key, "In", (value,)) for key, value in selector.match_labels.items())
    requirements = *equal, *selector.match_expressions
    return (NodeSelectorTerm(requirements),) if requirements else None


FILTER = Filter(
    "volume_binding",
    Flags.LEFT_TO_KUBE_SCHEDULER,
    rejections=rejections,
    assume=assume,
    applies=lambda cluster, pod: pod.shape.volumes,
)
