"""Reserved nodes take work of no higher priority only if it will end before the reserved start."""

import math
from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Roster
from podyard.scheduler.state.time_limits import enforced_end, job_deadline
from podyard.scheduler.values.reservation import Booking, Deadline
from podyard.scheduler.values.unschedulable import Refusal

RESERVED = "node(s) were reserved for earlier work"


def refusals(cluster: Cluster, pod: Pod) -> list[Refusal]:
    booking = cluster.booking
    if booking is None or exempt(cluster, booking, pod):
        return []
    if ends_in_time(cluster, booking, pod, cluster.now):
        return []
    table = cluster.table
    nodes = table.fixed(("booked", booking.nodes), lambda: table.names().among(booking.nodes))
    return [Refusal(RESERVED, nodes, (Booking,))]


def exempt(cluster: Cluster, booking: Booking, pod: Pod) -> bool:
    if pod.priority > booking.priority or pod.uid in booking.pods or pod.uid in booking.nominees:
        return True
    gang = cluster.ledger(Roster).of(pod) if pod.gang else None
    return gang is not None and gang.short and not gang.lapsed  # it has first claim on room


def backfills(cluster: Cluster, pod: Pod, node: str) -> bool:
    """Of a pod that is given this node."""
    booking = cluster.booking
    return booking is not None and node in booking.nodes and not exempt(cluster, booking, pod)


def ends_in_time(cluster: Cluster, booking: Booking, pod: Pod, start: float) -> bool:
    if booking.start is None:
        return False
    stated = pod.lifetime.stated
    if stated and booking.trusts_annotations and start + math.ceil(stated) <= booking.start:
        return True
    return enforced_end(cluster, pod, start) <= booking.start


def deadline(cluster: Cluster, pod: Pod, node: str) -> tuple[Deadline, ...]:
    """What must be written on a pod that only its annotation lets onto this node."""
    booking, stated = cluster.booking, pod.lifetime.stated
    if not (booking and stated and backfills(cluster, pod, node)):
        return ()
    if booking.start is not None and enforced_end(cluster, pod, cluster.now) <= booking.start:
        return ()
    return (Deadline(math.ceil(stated)),)


def trait(cluster: Cluster, pod: Pod) -> Hashable:
    """Jobs are in the store, so Backfill regroups a Job's pods when its deadline changes."""
    booking, lifetime = cluster.booking, pod.lifetime
    holds = booking is not None and pod.uid in booking.pods
    return holds, lifetime.deadline, lifetime.stated, job_deadline(cluster, pod)
