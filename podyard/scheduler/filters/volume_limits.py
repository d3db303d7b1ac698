"""A node needs the CSI drivers of the pod's disks, within limits. A shared disk counts once."""

from collections import defaultdict

import numpy as np

from podyard.model.pod import Pod
from podyard.model.storage import PersistentVolume, VolumeClaim
from podyard.model.storage_drivers import Attachment, CsiDriver, CsiNode, StorageClass
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.volumes.attached import Attached, disks_of
from podyard.scheduler.state.volumes.claims import migrating
from podyard.scheduler.values.events import KindChanged
from podyard.scheduler.values.unschedulable import Rejection

_REQUEUE_ON = tuple(
    map(KindChanged, (CsiDriver, CsiNode, Attachment, VolumeClaim, PersistentVolume, StorageClass))
)


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes that lack a required driver, or cannot attach the pod's disks."""
    if not pod.shape.volumes or not (disks := disks_of(pod, cluster.store.get)):
        return []
    attached, node_count = cluster.index(Attached), len(cluster.table)
    # By driver and handle, the nodes on which a disk would be one more.
    new: dict[str, dict[str, Mask]] = defaultdict(dict)
    for disk in disks:
        nodes = new[disk.driver].setdefault(disk.handle, np.zeros(node_count, dtype=np.bool_))
        nodes |= migrating(cluster, disk.plugin) if disk.needs_migration else True
        nodes[attached.rows_mounting(disk.driver, disk.handle)] = False
    rejected = np.zeros(node_count, dtype=np.bool_)
    for driver, by_handle in new.items():
        needed = np.sum(list(by_handle.values()), axis=0)
        rejected |= (needed > 0) & (needed > attached.headroom(driver))

    def blocker(other: Pod) -> bool:
        return any(disk.driver in new for disk in disks_of(other, cluster.store.get))

    full = Rejection("node(s) exceed max volume count", rejected, _REQUEUE_ON, blocker)
    drivers = filter(None, (cluster.store.get(CsiDriver, name) for name in new))
    return [*(_without(cluster, each.name) for each in drivers if each.required_on_node), full]


def _without(cluster: Cluster, driver: str) -> Rejection:
    store, table = cluster.store, cluster.table

    def compute() -> Mask:
        having = (each.name for each in store.all(CsiNode).values() if driver in each.drivers)
        return ~table.names().among(having)

    nodes = table.fixed(("CSI driver", driver, store.revision(CsiNode)), compute)
    return Rejection(f"node(s) didn't have the CSI driver {driver}", nodes, _REQUEUE_ON)


FILTER = Filter(
    "volume_limits",
    Flags.CONFLICTS_WITH_PEERS | Flags.TRANSIENT,
    rejections=rejections,
    applies=lambda cluster, pod: pod.shape.volumes,
)
