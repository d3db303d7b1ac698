"""A node must be in the zone and region that a bound volume is labelled with.

A node with no such label at all passes: its cluster is taken to have one zone.
"""

import numpy as np

from podyard.model.pod import Pod
from podyard.model.storage import PersistentVolume, VolumeClaim
from podyard.model.storage_migration import BETA_REGION, BETA_ZONE, REGION, ZONE, ZONE_SEPARATOR
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask, NodeTable
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.volumes.claims import claim_events
from podyard.scheduler.values.events import ObjectChanged
from podyard.scheduler.values.unschedulable import Rejection

# A volume's label, and the one to read on a node that lacks it.
_LABELS = {ZONE: ZONE, REGION: REGION, BETA_ZONE: ZONE, BETA_REGION: REGION}


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes outside the zone or region of one of the pod's bound volumes."""
    if not pod.shape.volumes:
        return []
    table, store, requeue_on = cluster.table, cluster.store, list(claim_events(pod))
    rejected = np.zeros(len(table), dtype=np.bool_)
    # kube-scheduler does not look at the labels of ephemeral volumes.
    for source in filter(None, (volume.persistent_volume_claim for volume in pod.shape.volumes)):
        claim = store.get(VolumeClaim, source.claim_name, pod.namespace)
        if volume := claim and store.get(PersistentVolume, claim.volume):
            requeue_on.append(ObjectChanged(PersistentVolume, volume.name))
            for key in _LABELS.keys() & volume.labels.keys():
                rejected |= _outside(table, key, volume.labels[key])
    return [Rejection("node(s) had no available volume zone", rejected, tuple(requeue_on))]


def _outside(table: NodeTable, key: str, value: str) -> Mask:
    def compute() -> Mask:
        places = value.split(ZONE_SEPARATOR)
        if not all(places):  # a label that does not parse asks for nothing
            return np.zeros(len(table), dtype=np.bool_)
        lacks = {label: table.label(label).among([None]) for label in _LABELS}
        own, newer = (table.label(label).among(places) for label in (key, _LABELS[key]))
        inside: Mask = own | (lacks[key] & newer) | np.logical_and.reduce(list(lacks.values()))
        return ~inside

    return table.fixed(("volume zone", key, value), compute)


FILTER = Filter(
    "volume_zone",
    Flags.LEFT_TO_KUBE_SCHEDULER,
    rejections=rejections,
    applies=lambda cluster, pod: pod.shape.volumes,
)
