"""Faults in a pod's volume claims, as distinct from waits for capacity."""

from collections.abc import Iterable

from podyard.model.pod import Pod
from podyard.scheduler.filters import volume_claims
from podyard.scheduler.filters.volume_sharing import taken_claims
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.volumes.claims import claims_of
from podyard.scheduler.values.unschedulable import WAITING_FOR_VOLUME


def volume_trouble(cluster: Cluster, pods: Iterable[Pod]) -> str | None:
    """Return the first fault in the pods' claims that no free capacity would cure."""
    for pod in (pod for pod in pods if pod.shape.volumes):
        if unschedulable := volume_claims.pre_filter(cluster, pod):
            return unschedulable.message
        # No volume matches, or provisioning has failed. A claim in use is a wait for capacity.
        if (
            pod.scheduled
            and pod.scheduled.reason == WAITING_FOR_VOLUME
            and not all(claim.bound for claim in claims_of(cluster, pod))
            and not any(taken_claims(cluster, pod))
        ):
            return pod.scheduled.message
    return None
