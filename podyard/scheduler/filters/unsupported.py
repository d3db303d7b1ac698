"""A pod with a hard constraint that we cannot honour waits; it is never placed regardless."""

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import UNSUPPORTED, Unschedulable

UNREADABLE = "Unreadable"

_MOST_NAMED = 5


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Unschedulable | None:
    """Keep the pod waiting if it is unreadable or has a constraint that podyard lacks."""
    shape = pod.shape
    if shape.unreadable:
        message = f"podyard cannot read the pod's {shape.unreadable}."
        return Unschedulable(UNREADABLE, message, awaits_capacity=False)
    if shape.unknown_fields:
        ignored = cluster.settings.ignored_pod_fields
        if fields := [field for field in shape.unknown_fields if field not in ignored]:
            return Unschedulable(
                UNSUPPORTED,
                f"The pod uses {', '.join(fields[:_MOST_NAMED])}, which may limit where it runs "
                "and which podyard does not know. Upgrade podyard, or list that in the setting "
                "ignoredPodFields.",
                awaits_capacity=False,
            )
    return None


FILTER = Filter(
    "unsupported",
    Flags.LEFT_TO_KUBE_SCHEDULER,
    pre_filter=pre_filter,
    applies=lambda cluster, pod: pod.shape.unreadable or pod.shape.unknown_fields,
)
