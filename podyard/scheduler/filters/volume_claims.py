"""A pod waits until each of its claims exists, and is either bound or waits for a consumer."""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.model.storage import PersistentVolume, VolumeClaim
from podyard.model.storage_drivers import StorageClass
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.object_store import ObjectStore
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.events import ObjectChanged
from podyard.scheduler.values.unschedulable import WAITING_FOR_VOLUME, Unschedulable


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Unschedulable | None:
    """Keep the pod waiting while one of its claims cannot be used, and name the first."""
    for volume in pod.shape.volumes:
        name = volume.claim_name(pod.name)
        if name is None:
            continue
        claim = cluster.store.get(VolumeClaim, name, pod.namespace)
        requeue_on = [ObjectChanged(VolumeClaim, name, pod.namespace)]
        problem: str | None
        if claim is None:
            problem = "has not been created yet" if volume.ephemeral else "does not exist"
        elif volume.ephemeral and claim.owner_uid != pod.uid:
            problem = "exists, but was not created for this pod's ephemeral volume"
        else:
            problem = _problem(cluster.store, claim)
            requeue_on += (
                ObjectChanged(PersistentVolume, claim.volume),
                ObjectChanged(StorageClass, claim.storage_class),
            )
        if problem:
            message = f'PersistentVolumeClaim "{name}" {problem}.'
            return Unschedulable(
                WAITING_FOR_VOLUME, message, tuple(requeue_on), awaits_capacity=False
            )
    return None


def _problem(store: ObjectStore, claim: VolumeClaim) -> str | None:
    if claim.terminating:
        return "is being deleted"
    if claim.lost:
        return f'has lost its PersistentVolume "{claim.volume}"'
    if claim.bound:
        if store.get(PersistentVolume, claim.volume):
            return None
        return f'is bound to PersistentVolume "{claim.volume}", which does not exist'
    if claim.volume:
        return f'is not yet bound to PersistentVolume "{claim.volume}"'
    if not claim.storage_class:
        return "is not bound, and has no StorageClass"
    storage_class = store.get(StorageClass, claim.storage_class)
    if storage_class is None:
        return f'is not bound, and its StorageClass "{claim.storage_class}" does not exist'
    return None if storage_class.waits_for_consumer else "is not bound yet"


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Put a pod with an ephemeral volume in a class of its own, since that claim is its alone."""
    volumes = pod.shape.volumes
    return pod.uid if volumes and any(volume.ephemeral for volume in volumes) else None


FILTER = Filter(
    "volume_claims",
    Flags.LEFT_TO_KUBE_SCHEDULER,
    pre_filter=pre_filter,
    key=equivalence_key,
    applies=lambda cluster, pod: pod.shape.volumes,
)
