"""A gang's minimum is not made up with more of one role while another role is short.

So whichever members a search places, up to the number that the gang lacks, each role gets its own.
"""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import WAITING_FOR_GANG, GangIndex
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.unschedulable import Unschedulable

ROLE_IS_FULL = Unschedulable(WAITING_FOR_GANG, "Its gang lacks members of other roles.")


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope) -> Unschedulable | None:
    """Keep a member waiting if the places that are left in the minimum belong to other roles."""
    if pod.gang and (gang := cluster.index(GangIndex).of(pod)) and gang.role_minimums:
        return ROLE_IS_FULL if gang.places_for(pod.gang.role) == 0 else None
    return None


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Return the pod's role, if its gang asks anything of roles."""
    if pod.gang and (gang := cluster.index(GangIndex).of(pod)) and gang.spec.roles:
        return pod.gang.role
    return None


FILTER = Filter(
    "gang_roles",
    Flags.TRANSIENT | Flags.LEFT_TO_KUBE_SCHEDULER,
    pre_filter=pre_filter,
    key=equivalence_key,
    applies=lambda cluster, pod: pod.gang,
)
