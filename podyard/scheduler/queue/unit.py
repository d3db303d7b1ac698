"""What waits in the scheduling queue: a lone pod, or the members of a gang."""

from collections.abc import Hashable

from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.unschedulable import Unschedulable


class Unit(Value, frozen=True):
    """Pods that are placed together or not at all, the best ranked first."""

    key: str  # the pod's UID, or the gang's key
    pods: tuple[Pod, ...]  # those of a gang may lack the status that podyard has written since
    # Units with equal keys fit the same nodes, so one rejection answers for them all.
    equivalence_key: Hashable
    # The version at which we first saw it. Creation times are whole seconds; this breaks ties.
    first_seen: int
    gang: str = ""  # its key, if it is a gang
    need: int = 1  # how many of the pods must be placed
    impediment: Unschedulable | None = None  # why no node could help a gang, such as no quorum
    extra: bool = False  # it is a member beyond its gang's minimum


def waits_alone(cluster: Cluster, pod: Pod) -> bool:
    """Return whether the pod's history sets it apart from the pods that ask for the same."""
    return bool(
        (cluster.nominees.pods and cluster.nominees.own_key(pod))
        or (cluster.preemptions.barred and cluster.preemptions.bars(pod))
    )
