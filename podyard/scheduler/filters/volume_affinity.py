"""A node must match the node affinity of each volume that the pod's claims are bound to."""

import numpy as np

from podyard.model.pod import Pod
from podyard.model.storage import PersistentVolume
from podyard.model.storage_drivers import CsiNode
from podyard.model.storage_migration import migrated_terms
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.volumes.claims import claim_events, claims_of, migrating, reaching
from podyard.scheduler.values.events import KindChanged, ObjectChanged
from podyard.scheduler.values.unschedulable import Rejection

_CAUSE = "node(s) didn't match PersistentVolume's node affinity"


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes from which one of the pod's bound volumes cannot be reached."""
    if not pod.shape.volumes:
        return []
    table, requeue_on = cluster.table, list(claim_events(pod))
    allowed = np.ones(len(table), dtype=np.bool_)
    for claim in claims_of(cluster, pod):
        volume = cluster.store.get(PersistentVolume, claim.volume)
        if volume is None:
            continue
        requeue_on.append(ObjectChanged(PersistentVolume, volume.name))
        reach = reaching(table, volume.affinity)
        if volume.disk and (plugin := volume.disk.plugin):
            by_driver = reaching(table, migrated_terms(plugin, volume.affinity, volume.labels))
            reach = np.where(migrating(cluster, plugin), by_driver, reach)
            requeue_on.append(KindChanged(CsiNode))
        allowed &= reach
    return [Rejection(_CAUSE, ~allowed, tuple(requeue_on))]


FILTER = Filter(
    "volume_affinity",
    Flags.LEFT_TO_KUBE_SCHEDULER,
    rejections=rejections,
    applies=lambda cluster, pod: pod.shape.volumes,
)
