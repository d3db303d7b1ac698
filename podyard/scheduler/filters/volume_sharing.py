"""A ReadWriteOncePod claim serves one pod, and an inline disk one writer on each node."""

from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

from podyard.model.pod import Pod
from podyard.model.storage import VolumeClaim
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.volumes.claims import UsersByNode, mask_of
from podyard.scheduler.values.events import ClaimUserLeft, ObjectChanged
from podyard.scheduler.values.unschedulable import Rejection


class Users:
    """An index of the nodes on which each claim and each inline disk is mounted."""

    def __init__(self, cluster: Cluster) -> None:
        self.claims = UsersByNode()  # by namespace and name
        self.disks = UsersByNode()  # by disk and whether it is only read
        self._events = cluster.events

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count the claims and inline disks of a pod that comes or goes."""
        if not pod.shape.volumes:
            return
        for name in _named_claims(pod):
            self.claims.add((pod.namespace, name), node, sign)
            if sign < 0:
                self._events.emit(ClaimUserLeft(name, pod.namespace))
        for use in _inline_disks(pod):
            self.disks.add(use, node, sign)


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject every node if an exclusive claim is taken, and those where a disk would clash."""
    if not pod.shape.volumes:
        return []
    table, found = cluster.table, []
    for name in taken_claims(cluster, pod):
        cause = f'node(s) can\'t share ReadWriteOncePod claim "{name}" with the pod that uses it'
        requeue_on = (
            ClaimUserLeft(name, pod.namespace),
            ObjectChanged(VolumeClaim, name, pod.namespace),
        )
        everywhere = np.ones(len(table), dtype=np.bool_)
        found.append(
            Rejection(cause, everywhere, requeue_on, partial(_mounts, pod.namespace, name))
        )
    rows = []
    for disk, read_only in _inline_disks(pod):
        disks = cluster.index(Users).disks
        rows += disks.rows(table, (disk, False))
        rows += [] if read_only else disks.rows(table, (disk, True))
    if rows:
        cause = "node(s) had no available disk"
        found.append(Rejection(cause, mask_of(table, rows), blocker=partial(disks_clash, pod)))
    return found


def taken_claims(cluster: Cluster, pod: Pod) -> Iterator[str]:
    """Yield the names of the pod's ReadWriteOncePod claims that an occupant already mounts."""
    for name in _exclusive_claims(cluster, pod):
        if cluster.index(Users).claims.rows(cluster.table, (pod.namespace, name)):
            yield name


def share_exclusive_claim(cluster: Cluster, one: Pod, other: Pod) -> bool:
    """Return whether the two mount the same ReadWriteOncePod claim."""
    return any(_mounts(one.namespace, name, other) for name in _exclusive_claims(cluster, one))


def _exclusive_claims(cluster: Cluster, pod: Pod) -> Iterator[str]:
    for name in _named_claims(pod):
        claim = cluster.store.get(VolumeClaim, name, pod.namespace)
        if claim and "ReadWriteOncePod" in claim.access_modes:
            yield name


def _mounts(namespace: str, claim: str, pod: Pod) -> bool:
    return pod.namespace == namespace and claim in _named_claims(pod)


def disks_clash(one: Pod, other: Pod) -> bool:
    """Return whether the two mount one inline disk, and not both only to read."""
    return any(
        disk == other_disk and not (reads and other_reads)
        for disk, reads in _inline_disks(one)
        for other_disk, other_reads in _inline_disks(other)
    )


def _named_claims(pod: Pod) -> list[str]:
    sources = (volume.persistent_volume_claim for volume in pod.shape.volumes)
    return list(dict.fromkeys(source.claim_name for source in sources if source))


def _inline_disks(pod: Pod) -> Iterator[tuple[Hashable, bool]]:
    """Yield each inline disk, with whether the pod would share it with other readers."""
    for volume in pod.shape.volumes:
        if ebs := volume.aws_elastic_block_store:
            yield ("ebs", ebs.volume_id), False
        if gce := volume.gce_persistent_disk:
            yield ("gce", gce.pd_name), gce.read_only
        if iscsi := volume.iscsi:
            yield ("iscsi", iscsi.iqn), iscsi.read_only
        if rbd := volume.rbd:
            for monitor in rbd.monitors:
                yield ("rbd", monitor, rbd.pool, rbd.image), rbd.read_only


FILTER = Filter(
    "volume_sharing",
    Flags.CONFLICTS_WITH_PEERS,
    rejections=rejections,
    applies=lambda cluster, pod: pod.shape.volumes,
)
