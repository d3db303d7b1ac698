"""The `nodeSelector` setting confines the scheduler to a pool of nodes."""

from podyard.model.meta import pairs
from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_matching import with_labels
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable


def rejections(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    """Reject the nodes outside the pool."""
    table, pool = cluster.table, cluster.settings.node_selector
    if not pool:
        return []
    cause = "node(s) were outside the scheduler's pool"
    return table.fixed("pool", lambda: [Rejection(cause, ~with_labels(table, pairs(pool)))])


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Unschedulable | None:
    """Keep the pod waiting if it rules out the pool, since no node bought for it would do."""
    pool = cluster.settings.node_selector
    if not pool:
        return None
    required = pod.shape.affinity.node_affinity.required
    agrees = all(pool.get(key, value) == value for key, value in pod.shape.node_selector) and (
        required is None
        or any(
            all(r.accepts(pool[r.key]) for r in term.match_expressions if r.key in pool)
            for term in required.node_selector_terms or ()
        )
    )
    if agrees:
        return None
    labels = ",".join(f"{key}={value}" for key, value in pairs(pool))
    message = f"The pod's node affinity/selector rules out the pool {labels}."
    return Unschedulable("OutsidePool", message, awaits_capacity=False)


FILTER = Filter(
    "pool",
    Flags.SELECTS_NODES | Flags.STATIC | Flags.LEFT_TO_KUBE_SCHEDULER,
    pre_filter=pre_filter,
    rejections=rejections,
    applies=lambda cluster, pod: cluster.settings.node_selector,
)
