"""What plug-ins say of every node, cached for each distinct view of a pod.

When a node's annotations change, a plug-in that reads them is asked again about that node alone,
and parked pods are requeued only if its answer has changed.
"""

from collections import defaultdict
from collections.abc import Hashable
from numbers import Real

import numpy as np

from podyard import plugins
from podyard.model.node import NodeAnnotations
from podyard.model.pod import Pod
from podyard.scheduler.plugin_runner import faults, views
from podyard.scheduler.plugin_runner.views import Misuse
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask, NodeTable
from podyard.scheduler.values.events import PluginVerdictChanged
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable
from podyard.settings.plugins import Plugin

_MOST_VIEWS = 256
_MOST_CAUSES = 12  # each costs a mask, and a reason may be different for every node


class Verdicts:
    """One plug-in's scores and rejections for the pods that it is shown alike."""

    def __init__(self, plugin: Plugin, pod: plugins.Pod, nodes: list[plugins.Node]) -> None:
        self.scores = np.zeros(len(nodes))
        self._plugin, self._pod, self._nodes = plugin, pod, nodes
        self._against: dict[int, str | Unschedulable] = {}  # by row: a reason, or a fault
        self._stale = set(range(len(nodes)))
        self._summed_up = True
        self.rejections: list[Rejection] = []
        self.fault: Unschedulable | None = None

    def catch_up(self) -> None:
        """Ask the plug-in about each node for which there is no current answer."""
        while self._stale:
            self._ask(self._stale.pop())
        if not self._summed_up:
            self._sum_up()

    def node_changed(self, row: int) -> bool:
        """Return whether parked pods need requeueing. A node that passed is asked about later."""
        if row in self._against:
            return self._ask(row)
        self._stale.add(row)
        return False

    def _ask(self, row: int) -> bool:
        before = self._against.pop(row, None)
        self.scores[row], against = self._answer(self._nodes[row])
        if against:
            self._against[row] = against
        self._summed_up &= against == before
        return against != before

    def _answer(self, node: plugins.Node) -> tuple[float, str | Unschedulable | None]:
        plugin, method = self._plugin, "filter"
        try:
            if plugin.filter and (reason := plugin.filter(self._pod, node)) is not None:
                if not isinstance(reason, str):
                    raise Misuse(f"returned a {type(reason).__name__}, not a string or None")
                return 0, faults.reason(reason)
            method = "score"
            score = plugin.score(self._pod, node) if plugin.score else 0.0
            if not (isinstance(score, float | Real) and 0 <= float(score) <= 1):
                raise Misuse("returned something other than a number from 0 to 1")
            return float(score), None
        except faults.FAULTS as error:
            return 0, faults.unschedulable(plugin, method, error, node.name)

    def _sum_up(self) -> None:
        name, requeue_on = self._plugin.name, (PluginVerdictChanged(self._plugin),)
        rows_of: dict[str | Unschedulable, list[int]] = defaultdict(list)
        for row, against in self._against.items():
            rows_of[against].append(row)
        failed = [against for against in rows_of if isinstance(against, Unschedulable)]
        first = min(failed, key=lambda fault: fault.message, default=None)
        self.fault = first and Unschedulable(first.reason, first.message, requeue_on)

        named = sorted(against for against in rows_of if isinstance(against, str))[:_MOST_CAUSES]
        masks: dict[str, Mask] = defaultdict(lambda: np.zeros(len(self._nodes), dtype=np.bool_))
        for against, rows in rows_of.items():
            why = f" ({against})" if against in named else ""
            masks[f"node(s) were refused by the plug-in {name}{why}"][rows] = True
        self.rejections = [Rejection(cause, masks[cause], requeue_on) for cause in sorted(masks)]
        self._summed_up = True


class PluginAdapter:
    """One plug-in, with its verdicts on the present node table."""

    def __init__(self, cluster: Cluster, plugin: Plugin, weight: float) -> None:
        self.plugin, self.weight = plugin, weight
        self._cluster = cluster
        self._table = NodeTable((), {})
        self._nodes: list[plugins.Node] = []
        self._by_view: dict[Hashable, Verdicts] = {}
        self._forgot_some = False
        cluster.store.follow(NodeAnnotations, self._annotations_changed)

    def on(self, pod: Pod) -> Verdicts:
        """Return the plug-in's current verdicts on the pod."""
        cluster, plugin = self._cluster, self.plugin
        if self._table is not cluster.table:
            self._table, self._by_view, self._forgot_some = cluster.table, {}, False
            self._nodes = [views.of_node(plugin, cluster, node) for node in self._table.nodes]
        view = views.key(plugin, pod)
        verdicts = self._by_view.pop(view, None)  # so that the longest unused is first
        if verdicts is None:
            verdicts = Verdicts(plugin, views.of_pod(plugin, pod), self._nodes)
            if len(self._by_view) >= _MOST_VIEWS:
                del self._by_view[next(iter(self._by_view))]
                self._forgot_some = True
        self._by_view[view] = verdicts
        verdicts.catch_up()
        return verdicts

    def _annotations_changed(
        self, old: NodeAnnotations | None, new: NodeAnnotations | None
    ) -> None:
        row = self._table.row_of.get(new.name) if new else None
        if row is None:
            return
        node = views.of_node(self.plugin, self._cluster, self._table.nodes[row])
        if node.annotations != self._nodes[row].annotations:
            self._nodes[row] = node
            news = [verdicts.node_changed(row) for verdicts in self._by_view.values()]
            if self._forgot_some or any(news):
                self._cluster.events.emit(PluginVerdictChanged(self.plugin))


class PluginRunner:
    """A cluster's adapters for the plug-ins that filter or score."""

    def __init__(self, cluster: Cluster) -> None:
        named = ((each.load(), each.weight) for each in cluster.settings.plugins)
        self.adapters = [
            PluginAdapter(cluster, p, weight) for p, weight in named if p.filter or p.score
        ]


def adapters(cluster: Cluster) -> list[PluginAdapter]:
    """Return the cluster's adapters, in the order of the settings."""
    return cluster.index(PluginRunner).adapters if cluster.settings.plugins else []
