"""Work that no reservation stops still goes where it delays none, if it can."""

from podyard.model.pod import Pod
from podyard.scheduler.filters.reservations import honoured
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.profile import AvailabilityProfile
from podyard.scheduler.state.time_limits import stated_end


def delays(cluster: Cluster, pod: Pod) -> Mask | None:
    """Return the nodes on which the pod would delay a reservation that it need not honour."""
    held = cluster.reservations
    if not held.all or len(cluster.table) == 1 or honoured(cluster, pod) is held:
        return None
    own, end = held.held_by(pod), stated_end(cluster, pod, cluster.now)
    if not (others := held.bare(without="" if own is None else held.all[own].key)):
        return None
    return cluster.index(AvailabilityProfile).spare_copies(pod.shape.requests, end, others) < 1
