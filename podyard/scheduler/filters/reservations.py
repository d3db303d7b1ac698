"""Later work may use a reserved node only if it delays no reservation there.

It must end before the reserved start, or fit in what the holders leave spare.
"""

import math
from bisect import bisect_left
from collections.abc import Hashable

import numpy as np
from msgspec.structs import replace

from podyard.model.lifetime import LONGEST
from podyard.model.pod import Pod
from podyard.model.shape import Shape
from podyard.scheduler.filters import devices, remote_devices
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang, GangIndex
from podyard.scheduler.state.guarantees import precedence
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.profile import AvailabilityProfile, Floats
from podyard.scheduler.state.reservations import Reservations
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.time_limits import certain_end, promised_end
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.values.allocation import Deadline
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.values.unschedulable import Rejection

RESERVED = "node(s) were reserved for earlier work"

_TOLERANCE = 30.0  # seconds by which backfill may have come to overrun on its way to a bind


def rejections(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    """Reject the nodes on which the pod would delay a reservation."""
    copies = spare_copies(cluster, pod, scope)
    return [] if copies is None else [Rejection(RESERVED, copies < 1)]


def spare_copies(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Floats | None:
    """Return how many such pods the reservations allow on each node, or None if any number."""
    if not (cluster.reservations.all and scope.reservations and (held := honoured(cluster, pod))):
        return None
    end = promised_end(cluster, pod, cluster.now) if scope.backfill else math.inf
    end -= _TOLERANCE if scope.rechecking else 0
    if not held.has_leeway and all(end <= each.kept_from > cluster.now for each in held.all):
        return None
    copies = cluster.index(AvailabilityProfile).spare_copies(pod.shape.requests, end, held)
    for each in held.exclusive:
        if each.kept_from < end and (barred := _clashing_nodes(cluster, pod, each)) is not None:
            copies = np.where(barred, 0, copies)
    return copies


def honoured(cluster: Cluster, pod: Pod, held: Reservations | None = None) -> Reservations:
    """Return the reservations that the pod may not delay, of these or of those in force."""
    held = cluster.reservations if held is None else held
    gang = cluster.index(GangIndex).of(pod) if pod.gang else None
    if gang and (gang.keeps_room or _lacks_members(gang)):
        return held.first(0)  # what runs of it is of no use without the rest
    count = held.held_by(pod)
    if count is None:
        own = _precedence(cluster, pod)
        count = bisect_left(held.all, True, key=lambda each: each.precedence < own)
    has_headroom = any(pod.priority >= least for least, _ in cluster.share_tree.headroom)
    if not (pod.owner_pods or pod.uid in held.nominees or has_headroom):
        return held.first(count)
    # A driver that is in a reservation's way would never end without its executors.
    owners = filter(None, map(cluster.bound.get, pod.owner_pods))
    nodes = {owner.node for owner in owners if owner.namespace == pod.namespace}
    lifted = (
        each.key
        for each in held
        if pod.uid in each.nominees
        or nodes & each.nodes
        or (has_headroom and pod.priority > each.precedence[1])  # even within a guarantee
    )
    return held.first(count, frozenset(lifted))


def _lacks_members(gang: Gang) -> bool:
    """Return whether the gang has recovery priority, and is not merely half bound."""
    minimum = gang.minimum
    is_degraded = gang.degraded and not gang.expired
    return is_degraded and isinstance(minimum, int) and gang.missing(minimum) > 0


def _precedence(cluster: Cluster, pod: Pod) -> tuple[bool, int]:
    """Return the pod's precedence. A gang is within a guarantee only if all that it lacks is."""
    gang = pod.gang and cluster.share_tree.has_guarantees and cluster.index(GangIndex).of(pod)
    if gang and isinstance(gang.minimum, int) and (lacks := gang.missing(gang.minimum)) > 1:
        pod = replace(pod, shape=Shape(tuple((r, n * lacks) for r, n in pod.shape.requests)))
    return precedence(cluster, [pod])


def _clashing_nodes(cluster: Cluster, pod: Pod, reservation: Reservation) -> Mask | None:
    """Return the nodes from which the pod would bar the holder, by more than amounts."""
    holder, table = reservation.exclusive, cluster.table
    assert holder is not None
    keys = {
        term.topology_key
        for one, other in ((holder, pod), (pod, holder))
        for term in terms_of(one.namespace, one.shape).apart
        if term.pods.matches(other, cluster.store)
    }
    ports = any(a.clashes_with(b) for a in pod.shape.host_ports for b in holder.shape.host_ports)
    if not (keys or ports):
        if not pod.shape.devices:
            return None
        whole = remote_devices.Holder(holder, reservation.nodes, len(reservation.pods))
        anywhere = remote_devices.contested(cluster, pod, [whole])
        if not (contested := devices.contested(cluster, holder, pod, reservation.nodes)):
            return anywhere
        here = table.names().among(contested)
        return here if anywhere is None else here | anywhere
    nodes = table.names().among(reservation.nodes)
    labels = [cluster.nodes[name].labels for name in reservation.nodes & cluster.nodes.keys()]
    for key in keys:
        nodes = nodes | table.label(key).among({each[key] for each in labels if key in each})
    return nodes


def backfills(cluster: Cluster, pod: Pod, node: str) -> bool:
    """Return whether the pod, if it is given this node, uses it ahead of a reservation."""
    return node in cluster.reservations.on_node and node in honoured(cluster, pod).on_node


def assume(
    cluster: Cluster, pod: Pod, node: str, scope: Scope = DEFAULT_SCOPE
) -> tuple[Deadline, ...]:
    """Return the deadline to write on a pod that is let in on a limit which nothing holds it to.

    That is its annotation, or its Job's deadline, which the Job's owner could raise.
    """
    if not (cluster.reservations.all and scope.reservations) or cluster.no_deadlines:
        return ()
    now, held = cluster.now, honoured(cluster, pod)
    promised, certain = promised_end(cluster, pod, now), certain_end(cluster, pod, now)
    if promised >= certain or (row := cluster.table.row_of.get(node)) is None:
        return ()
    profile, here = cluster.index(AvailabilityProfile), held.on_node.get(node, ())
    delayed = [
        each.kept_from
        for each in here
        if not profile.fits_on(node, pod.shape.requests, each.kept_from, each.kept_from, here)
    ]
    for each in held.exclusive:
        if (barred := _clashing_nodes(cluster, pod, each)) is not None and barred[row]:
            delayed.append(each.kept_from)
    if (first := min(delayed, default=math.inf)) >= certain:
        return ()
    if (stated := pod.lifetime.stated) and now + math.ceil(stated) <= max(first, promised):
        return (Deadline(math.ceil(stated)),)
    source = f"the time until {node} is reserved, since its Job's deadline could be raised"
    return (Deadline(min(max(math.ceil(max(first, promised) - now), 1), LONGEST), source),)


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Return the pods that own the pod. Its time limits are in the key of `time_limit`.

    Holding a reservation is no part of it, since the holders are the first of their class.
    """
    return pod.owner_pods


FILTER = Filter("reservations", rejections=rejections, key=equivalence_key, assume=assume)
