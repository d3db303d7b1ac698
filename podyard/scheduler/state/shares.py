"""How much of the cluster each namespace holds, counting allocations as well as bound pods."""

from collections import Counter
from collections.abc import Mapping

from podyard.model.pod import Pod
from podyard.model.quantity import to_amount
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.values.events import UsageFell

_LARGEST_PART = 2**40  # a pod that names its node may ask for more than a float can hold


class Shares:
    """An index of use by namespace.

    Other schedulers' pods count too, unless we have a pool, which they may be outside.
    """

    def __init__(self, cluster: Cluster) -> None:
        settings = cluster.settings
        self.used: dict[str, dict[str, int]] = {}
        self.caps = {
            namespace: {name: to_amount(name, cap) for name, cap in share.caps.items()}
            for namespace, share in settings.shares.items()
            if share.caps
        }
        self._cluster = cluster
        self._only = settings.scheduler_name if settings.node_selector else None
        self._moved: set[str] = set()
        self._table: NodeTable | None = None

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count the requests of a pod that comes or goes."""
        if self._only and pod.scheduler != self._only:
            return
        namespace = pod.namespace
        used = self.used.get(namespace) or self.used.setdefault(namespace, {})
        for resource, amount in pod.shape.requests:
            used[resource] = used.get(resource, 0) + sign * amount
        self._moved.add(namespace)
        if sign < 0:
            if not used["pods"]:
                del self.used[namespace]
            if namespace in self.caps:
                self._cluster.events.emit(UsageFell(namespace))

    def weight(self, namespace: str) -> float:
        """Return the namespace's weight, which is 1 unless the settings state it."""
        share = self._cluster.settings.shares.get(namespace)
        return share.weight if share else 1

    def dominant(self, namespace: str) -> tuple[float, str]:
        """Return the largest part that the namespace holds of any one resource, and which."""
        capacity, most, which = self.capacity(), 0.0, ""
        for resource, amount in self.used.get(namespace, {}).items():
            if whole := capacity.get(resource):
                part = amount / whole if amount < _LARGEST_PART * whole else _LARGEST_PART
                if part > most:
                    most, which = part, resource
        return most, which

    def weighted(self, namespace: str) -> float:
        """Return the namespace's dominant share divided by its weight. Lower goes first."""
        return self.dominant(namespace)[0] / self.weight(namespace)

    def take_moved(self) -> set[str] | None:
        """Return the namespaces whose share may have changed since last asked; None means all."""
        moved, self._moved = self._moved, set()
        table, self._table = self._table, self._cluster.table
        return moved if table is self._table else None

    def capacity(self) -> Mapping[str, int]:
        """Return what the nodes of the pool offer in all, by resource."""
        return self._cluster.table.fixed("capacity", self._sum_of_pool)

    def _sum_of_pool(self) -> Mapping[str, int]:
        pool = self._cluster.settings.node_selector.items()
        total: Counter[str] = Counter()
        for node in self._cluster.nodes.values():
            if pool <= node.labels.items():
                total.update(node.allocatable)
        return total
