"""A pod must tolerate each of a node's NoSchedule and NoExecute taints."""

from collections import defaultdict

from podyard.model.constraints import Taint, Toleration
from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import Rejection


def rejections(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    """Reject the nodes with a taint that the pod does not tolerate, by the first such taint."""
    table, tolerations = cluster.table, pod.shape.tolerations

    def compute() -> list[Rejection]:
        grouping = table.grouped("taints", lambda node: node.taints)
        by_cause: dict[str, list[tuple[Taint, ...]]] = defaultdict(list)
        for taints in grouping.code_of:
            if taint := _first_untolerated(taints, tolerations):
                # The value is left out: some are timestamps, and each would be a new cause.
                by_cause[f"node(s) had untolerated taint {taint.key}:{taint.effect}"].append(taints)
        return [Rejection(cause, grouping.among(sets)) for cause, sets in by_cause.items()]

    return table.fixed(("taints", tolerations), compute)


def _first_untolerated(
    taints: tuple[Taint, ...], tolerations: tuple[Toleration, ...]
) -> Taint | None:
    for taint in taints:
        hard = taint.effect in ("NoSchedule", "NoExecute")
        if hard and not any(toleration.tolerates(taint) for toleration in tolerations):
            return taint
    return None


FILTER = Filter(
    "taints", Flags.SELECTS_NODES | Flags.STATIC, rejections=rejections, applies=rejections
)
