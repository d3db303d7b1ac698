"""Room that is kept free for the stronger work which keeps delaying a reservation.

In a busy pool the nodes that are being drained are the only ones with room. So every pod of a
higher priority, or within a guarantee, would land there, and their holder would never start.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters.usable_nodes import usable_nodes
from podyard.scheduler.search.slots import ByNode
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.profile import AvailabilityProfile
from podyard.scheduler.state.reservations import FEW_NODES


def leeway_for(cluster: Cluster, pods: Sequence[Pod], reserved: ByNode) -> ByNode:
    """Return the room for pods like these that frees soonest beside the reserved amounts."""
    profile, table = cluster.index(AvailabilityProfile), cluster.table
    is_reserved, leeway = table.names().among(reserved), dict[str, Counter[str]]()
    for pod in pods:
        requests, usable = pod.shape.requests, usable_nodes(cluster, [pod])
        rows = usable.nonzero()[0]
        order = np.lexsort((profile.frees_at_each(requests)[rows], is_reserved[rows]))
        choices = []
        for row in rows[order[:FEW_NODES]].tolist():
            node = table.nodes[row].name
            kept = Counter(reserved.get(node)) + Counter(leeway.get(node))
            at = profile.frees_at(node, tuple((name, n + kept[name]) for name, n in requests))
            if at < np.inf:
                choices.append((at, node))
        if choices:
            leeway.setdefault(min(choices)[1], Counter()).update(dict(requests))
    return {node: dict(amounts) for node, amounts in leeway.items()}
