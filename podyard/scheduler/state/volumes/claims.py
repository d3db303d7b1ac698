"""What the volume filters share: a pod's claims, who mounts what, and which nodes reach what."""

from collections import Counter
from collections.abc import Hashable, Iterator

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from podyard.model.pod import Pod
from podyard.model.storage import VolumeClaim
from podyard.model.storage_drivers import CsiNode
from podyard.model.storage_migration import Terms
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_matching import matching_term
from podyard.scheduler.state.node_table import Mask, NodeTable
from podyard.scheduler.values.events import Event, ObjectChanged

RowList = NDArray[np.intp]

_MAX_AFFINITIES = 65536


def claim_names(pod: Pod) -> Iterator[str]:
    """Yield the names of the pod's claims, those of ephemeral volumes included."""
    for volume in pod.shape.volumes:
        if (name := volume.claim_name(pod.name)) is not None:
            yield name


def claims_of(cluster: Cluster, pod: Pod) -> list[VolumeClaim]:
    """Return the pod's claims that exist, each once."""
    names = dict.fromkeys(claim_names(pod))
    return list(filter(None, (cluster.store.get(VolumeClaim, n, pod.namespace) for n in names)))


def claim_events(pod: Pod) -> tuple[Event, ...]:
    """Return the events of a change to one of the pod's claims."""
    return tuple(ObjectChanged(VolumeClaim, name, pod.namespace) for name in claim_names(pod))


def rows_reaching(table: NodeTable, affinity: Terms | None) -> RowList:
    """Return the rows of the nodes that match a volume's node affinity.

    They are not cached as a mask, since thousands of volumes may each reach one node.
    """
    known: dict[Terms | None, RowList] = table.fixed("rows reaching", dict)
    rows = known.get(affinity)
    if rows is None:
        if len(known) >= _MAX_AFFINITIES:
            known.clear()
        rows = known[affinity] = np.flatnonzero(_matching(table, affinity))
    return rows


def reaching(table: NodeTable, affinity: Terms | None) -> Mask:
    """Return the nodes that match a volume's node affinity."""
    return mask_of(table, rows_reaching(table, affinity))


def mask_of(table: NodeTable, rows: RowList | list[int]) -> Mask:
    """Return a mask of the nodes in these rows."""
    mask = np.zeros(len(table), dtype=np.bool_)
    mask[rows] = True
    return mask


def _matching(table: NodeTable, affinity: Terms | None) -> Mask:
    chosen = np.full(len(table), affinity is None)
    for term in affinity or ():
        # kube-scheduler and the kubelet judge a volume by a node's labels alone, and pass fields.
        if term.match_expressions:
            chosen |= matching_term(table, replace(term, match_fields=()))
        elif term.match_fields:
            chosen[:] = True
    return chosen


def migrating(cluster: Cluster, plugin: str) -> Mask:
    """Return the nodes on which a CSI driver does the work of this in-tree plugin."""
    table, store = cluster.table, cluster.store

    def compute() -> Mask:
        found = (store.get(CsiNode, node.name) for node in table.nodes)
        return np.array([bool(n and plugin in n.migrated) for n in found], dtype=np.bool_)

    return table.fixed(("migrating", plugin, store.revision(CsiNode)), compute)


class UsersByNode(dict[Hashable, Counter[str]]):
    """How many users each thing has on each node. It keeps no zeros."""

    def add(self, thing: Hashable, node: str, sign: int) -> None:
        """Count a user of the thing that comes to the node or leaves it."""
        nodes = self.setdefault(thing, Counter())
        nodes[node] += sign
        if not nodes[node]:
            del nodes[node]
            if not nodes:
                del self[thing]

    def rows(self, table: NodeTable, thing: Hashable) -> list[int]:
        """Return the rows of the nodes on which the thing has a user."""
        return [table.row_of[node] for node in self.get(thing, ()) if node in table.row_of]
