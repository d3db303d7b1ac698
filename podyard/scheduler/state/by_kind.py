"""A cache for what is the same for all pods of one kind, until a node or the settings change."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Generic, TypeVar

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster

T = TypeVar("T")

_MOST_KINDS = 4096


class ByKind(ABC, Generic[T]):
    """An index with a value for each kind of pod.

    A kind is a shape whatever its requests, with or without a gang, and with or without claims.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._basis: object = None
        self._values: dict[Hashable, T] = {}

    @abstractmethod
    def work_out(self, cluster: Cluster, pod: Pod) -> T:
        """Return the value for the pod, reading no more of it than its kind."""

    def of(self, pod: Pod) -> T:
        """Return the value for the pod's kind."""
        cluster, kind = self._cluster, (pod.shape, not pod.gang, not pod.devices)
        if self._basis != (basis := (cluster.table, cluster.share_tree)):
            self._basis, self._values = basis, {}
        if (value := self._values.get(kind)) is None:
            if len(self._values) >= _MOST_KINDS:
                self._values.clear()
            # Pods that differ only in size are common, and each size need not be worked out.
            sizeless = replace(pod.shape, requests=()), *kind[1:]
            if (value := self._values.get(sizeless)) is None:
                value = self._values[sizeless] = self.work_out(cluster, pod)
            self._values[kind] = value
        return value
