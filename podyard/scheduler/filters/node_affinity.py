"""A node must match the pod's node selector and its required node affinity."""

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_matching import selected, with_labels
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.topology.levels import HOSTNAME as HOSTNAME
from podyard.scheduler.values.unschedulable import Rejection


def rejections(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    """Reject the nodes that the pod's node selector or required node affinity leaves out."""
    labels, required = pod.shape.node_selector, pod.shape.affinity.node_affinity.required
    if not labels and required is None:
        return []
    table = cluster.table

    def compute() -> list[Rejection]:
        chosen = with_labels(table, labels)
        if required is not None:
            chosen &= selected(table, required)
        return [Rejection("node(s) didn't match the pod's node affinity/selector", ~chosen)]

    return table.fixed(("node affinity", labels, required), compute)


def names_its_nodes(pod: Pod) -> bool:
    """Return whether the pod asks for nodes by name, so that new nodes would not help it."""
    if any(key == HOSTNAME for key, _ in pod.shape.node_selector):
        return True
    required = pod.shape.affinity.node_affinity.required
    return required is not None and all(
        any(r.operator == "In" for r in term.match_fields)
        or any(r.operator == "In" and r.key == HOSTNAME for r in term.match_expressions)
        for term in required.node_selector_terms or ()
    )


FILTER = Filter(
    "node_affinity",
    Flags.SELECTS_NODES | Flags.STATIC,
    rejections=rejections,
    applies=rejections,
)
