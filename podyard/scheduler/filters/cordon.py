"""A cordoned node takes only pods that tolerate the cordon."""

from podyard.model.constraints import Taint
from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import Rejection

CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


def rejections(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    """Reject the cordoned nodes, unless the pod tolerates the cordon."""
    table, tolerations = cluster.table, pod.shape.tolerations

    def compute() -> list[Rejection]:
        cordoned = table.grouped("cordoned", lambda node: node.cordoned).among([True])
        if not cordoned.any() or any(t.tolerates(CORDON) for t in tolerations):
            return []
        return [Rejection("node(s) were cordoned (unschedulable)", cordoned)]

    return table.fixed(("cordon", tolerations), compute)


FILTER = Filter(
    "cordon", Flags.SELECTS_NODES | Flags.STATIC, rejections=rejections, applies=rejections
)
