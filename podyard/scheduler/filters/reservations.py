"""Reserved nodes take work of no higher priority only if it will end before the reserved start."""

import math
from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.time_limits import enforced_end, job_deadline
from podyard.scheduler.values.allocation import Deadline
from podyard.scheduler.values.events import ReservationChanged
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.values.unschedulable import Rejection

RESERVED = "node(s) were reserved for earlier work"


def rejections(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    """Reject the reserved nodes, unless the pod is exempt or would end in time."""
    reservation = cluster.reservation and scope.reservation(cluster)
    if reservation is None or exempt(cluster, reservation, pod):
        return []
    if ends_in_time(cluster, reservation, pod, cluster.now):
        return []
    table = cluster.table
    nodes = table.fixed(
        ("reserved", reservation.nodes), lambda: table.names().among(reservation.nodes)
    )
    return [Rejection(RESERVED, nodes, (ReservationChanged(),))]


def exempt(cluster: Cluster, reservation: Reservation, pod: Pod) -> bool:
    """Return whether the pod may use the reserved nodes however long it runs."""
    if (
        pod.priority > reservation.priority
        or pod.uid in reservation.pods
        or pod.uid in reservation.nominees
    ):
        return True
    gang = cluster.index(GangIndex).of(pod) if pod.gang else None
    return gang is not None and gang.degraded and not gang.expired  # it has recovery priority


def backfills(cluster: Cluster, pod: Pod, node: str) -> bool:
    """Return whether the pod, if it is given this node, uses it ahead of the reservation."""
    reservation = cluster.reservation
    return (
        reservation is not None
        and node in reservation.nodes
        and not exempt(cluster, reservation, pod)
    )


def ends_in_time(cluster: Cluster, reservation: Reservation, pod: Pod, start: float) -> bool:
    """Return whether the pod, begun at `start`, is sure to end by the reserved start."""
    if reservation.start is None:
        return False
    stated = pod.lifetime.stated
    if stated and reservation.trusts_annotations and start + math.ceil(stated) <= reservation.start:
        return True
    return enforced_end(cluster, pod, start) <= reservation.start


def assume(
    cluster: Cluster, pod: Pod, node: str, scope: Scope = DEFAULT_SCOPE
) -> tuple[Deadline, ...]:
    """Return the deadline to write on a pod that only its annotation lets onto this node."""
    stated = pod.lifetime.stated
    reservation = scope.reservation(cluster) if stated else None
    if not (reservation and stated and backfills(cluster, pod, node)):
        return ()
    if (
        reservation.start is not None
        and enforced_end(cluster, pod, cluster.now) <= reservation.start
    ):
        return ()
    return (Deadline(math.ceil(stated)),)


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Return whether the pod holds the reservation, and its time limits.

    A Job's deadline is not on the pod, so its pods must be enqueued again when that changes.
    """
    reservation, lifetime = cluster.reservation if scope.reservations else None, pod.lifetime
    is_holder = reservation is not None and pod.uid in reservation.pods
    return is_holder, lifetime.deadline, lifetime.stated, job_deadline(cluster, pod)


FILTER = Filter("reservations", rejections=rejections, key=equivalence_key, assume=assume)
