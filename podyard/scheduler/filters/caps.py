"""No pod takes its namespace past a cap. More nodes would not help, so this is a pre-filter."""

from podyard.model.pod import Pod
from podyard.model.quantity import show_amount
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.shares import Shares
from podyard.scheduler.values.events import UsageFell
from podyard.scheduler.values.unschedulable import Unschedulable

OVER_CAP = "OverCap"


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Unschedulable | None:
    """Keep the pod waiting if it would take its namespace past a cap."""
    message = excess(cluster, pod)
    return Unschedulable(OVER_CAP, message, (UsageFell(pod.namespace),)) if message else None


def excess(cluster: Cluster, pod: Pod, copies: int = 1, *, alone: bool = False) -> str | None:
    """Return a message naming the cap that so many copies of the pod would pass, or None.

    If `alone`, the namespace's other pods are not counted.
    """
    if pod.namespace not in cluster.settings.shares:
        return None
    shares = cluster.index(Shares)
    if not (caps := shares.caps.get(pod.namespace)):
        return None
    used = {} if alone else shares.used.get(pod.namespace, {})
    for resource, amount in pod.shape.requests:
        cap = caps.get(resource)
        if cap is not None and used.get(resource, 0) + copies * amount > cap:
            # What is in use is left out, or the pod's condition would be rewritten at each change.
            limit = (
                f"Namespace {pod.namespace} is capped at {show_amount(resource, cap)} {resource}"
            )
            if copies * amount > cap:
                return f"{limit}, which is less than this asks for."
            return f"{limit}; this waits until more of its pods have ended."
    return None


FILTER = Filter("caps", pre_filter=pre_filter)
