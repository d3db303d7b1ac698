"""A node with a maintenance window takes only work that will end before it.

Work with no time limit is kept off from `maintenance.drainAhead` before the window. What this
reads of a pod's limits is in the key of the filter `time_limit`.
"""

import math
from collections.abc import Iterable

import numpy as np

from podyard.model.lifetime import LONGEST
from podyard.model.maintenance import MAINTENANCE
from podyard.model.pod import Pod
from podyard.scheduler.filters.cordon import CORDON
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.maintenance import Calendar, calendar_of
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.time_limits import certain_end, enforced_end, stated_end
from podyard.scheduler.values.allocation import Deadline
from podyard.scheduler.values.unschedulable import Rejection

UNDER_WAY = "node(s) were in maintenance"
TOO_SOON = "node(s) had maintenance due before it would end"
NO_LIMIT = "node(s) had maintenance due, and it has no time limit"
UNREADABLE = f"node(s) had an unreadable {MAINTENANCE} annotation"

_SYSTEM_PRIORITY = 2_000_000_000
_VICTIMS_LEAVE = 120.0  # seconds, so that nobody is evicted for a pod that would then be too late


def is_exempt(pod: Pod) -> bool:
    """Return whether the pod is one that a cordon lets by, or that the cluster itself needs."""
    return pod.priority >= _SYSTEM_PRIORITY or any(
        each.tolerates(CORDON) for each in pod.shape.tolerations
    )


def rejections(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    """Reject the nodes on which the pod might still run when their next window begins."""
    calendar = calendar_of(cluster)
    if calendar is None or is_exempt(pod):
        return []
    found = [Rejection(UNREADABLE, calendar.unreadable)]
    if scope.reservations or scope.rechecking:
        begins = cluster.now if scope.backfill else cluster.now + _VICTIMS_LEAVE
        stated, enforced = stated_end(cluster, pod, begins), enforced_end(cluster, pod, begins)
        under_way = calendar.next_starts(cluster.now) <= cluster.now
        due = _overlaps(cluster, calendar, stated)
        if cluster.no_deadlines:  # nothing would hold it to its annotation
            due |= _overlaps(cluster, calendar, enforced)
        limited = (enforced if cluster.no_deadlines else stated) < math.inf
        found.append(Rejection(UNDER_WAY, under_way))
        found.append(Rejection(TOO_SOON if limited else NO_LIMIT, due & ~under_way))
    return [each for each in found if np.count_nonzero(each.nodes)]


def is_too_late(cluster: Cluster, pod: Pod, node: str, victims: Iterable[Pod]) -> bool:
    """Return whether the pod would run into the node's next window once the victims had left."""
    calendar = calendar_of(cluster)
    if calendar is None or is_exempt(pod):
        return False
    graces = (each.grace_period for each in victims if each.node and not each.terminating)
    begins = cluster.now + max(graces, default=0)
    end = (enforced_end if cluster.no_deadlines else stated_end)(cluster, pod, begins)
    return bool(_overlaps(cluster, calendar, end)[cluster.table.row_of[node]])


def assume(
    cluster: Cluster, pod: Pod, node: str, scope: Scope = DEFAULT_SCOPE
) -> tuple[Deadline, ...]:
    """Return the deadline to write on a pod that is let in on a limit which could be raised."""
    stated = pod.lifetime.stated
    if not (stated or pod.controller) or cluster.no_deadlines or is_exempt(pod):
        return ()
    calendar, row = calendar_of(cluster), cluster.table.row_of.get(node)
    if calendar is None or row is None:
        return ()
    now, why = cluster.now, f"since {node} has maintenance due"
    if not _overlaps(cluster, calendar, certain_end(cluster, pod, now))[row]:
        return ()
    left = calendar.next_starts(now)[row] - now
    if stated and (stated <= left or enforced_end(cluster, pod, now) > now + left):
        return (Deadline(math.ceil(stated), f"its annotation, {why}"),)
    if enforced_end(cluster, pod, now) > now + left or left > LONGEST:
        return ()
    return (Deadline(max(math.ceil(left), 1), f"the time that is left, {why}"),)


def _overlaps(cluster: Cluster, calendar: Calendar, end: float) -> Mask:
    """Return the nodes that work which ends then must keep off."""
    starts = calendar.next_starts(cluster.now)
    if end < math.inf:
        return starts < end
    return starts <= cluster.now + cluster.settings.maintenance.drain_ahead


FILTER = Filter(
    "maintenance",
    Flags.TRANSIENT,
    rejections=rejections,
    assume=assume,
    applies=lambda cluster, pod: calendar_of(cluster),
)
