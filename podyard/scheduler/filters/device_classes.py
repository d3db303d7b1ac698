"""An extended resource that a DeviceClass backs is ours to give only where a node reports it.

On any other node the pod would need a ResourceClaim, which only kube-scheduler makes.
"""

from podyard.model.device_class import IMPLICIT_PREFIX, DeviceClass
from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.filters.unsupported import UNSUPPORTED
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.events import Event, KindChanged
from podyard.scheduler.values.unschedulable import Rejection


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes that do not report a requested resource which a DeviceClass backs."""
    return [
        Rejection(
            f"node(s) could give {resource} only by dynamic resource allocation "
            "(which podyard does not support)",
            cluster.table.allocatable(resource) <= 0,
        )
        for resource in backed(cluster, pod)
    ]


def events(pod: Pod) -> tuple[Event, ...]:
    """Return the event of a new or deleted class, which may change why the pod waits."""
    return (KindChanged(DeviceClass),) if _extended(pod) else ()


def _extended(pod: Pod) -> list[str]:
    return [resource for resource, _ in pod.shape.requests if "/" in resource]


def backed(cluster: Cluster, pod: Pod) -> list[str]:
    """Return the pod's requested resources that a DeviceClass backs."""
    extended = _extended(pod)
    if not extended:
        return extended
    named = {each.resource for each in cluster.store.all(DeviceClass).values()}
    return [name for name in extended if name in named or name.startswith(IMPLICIT_PREFIX)]


def reason(cluster: Cluster, pod: Pod) -> str | None:
    """Return a reason that autoscalers ignore, if no kind of node reports such a resource."""
    for resource in backed(cluster, pod):
        promised = any(resource in shape.allocatable for shape in cluster.settings.node_shapes)
        if not promised and not cluster.table.allocatable(resource).any():
            return UNSUPPORTED
    return None


FILTER = Filter(
    "device_classes", Flags.CACHEABLE | Flags.LEFT_TO_KUBE_SCHEDULER, rejections=rejections
)
