"""Which evictions would break a PodDisruptionBudget."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from podyard.model.budget import DisruptionBudget
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster

_Key = tuple[str, str]


class DisruptionBudgets:
    """The budgets during one step, less the victims of earlier preemptions that still run."""

    def __init__(self, cluster: Cluster, *, strict: bool = False) -> None:
        self._all, self._strict = cluster.store.all(DisruptionBudget), strict
        self._in_namespace: dict[str, list[_Key]] = defaultdict(list)
        for key in self._all:
            self._in_namespace[key[0]].append(key)
        self._spent: Counter[_Key] = Counter()
        self.charge(cluster.bound[uid] for uid in cluster.pending_eviction if uid in cluster.bound)

    def charge(self, victims: Iterable[Pod]) -> None:
        """Count these evictions against the budgets that cover them."""
        for pod in victims if self._all else ():
            if not pod.terminating:
                self._spent.update(self._covering(pod))

    def broken_by(self, pods: Iterable[Pod]) -> set[str]:
        """Return the UIDs of those that find no disruption left, if evicted in this order."""
        spent: Counter[_Key] = Counter()
        breaking = set()
        for pod in pods if self._all else ():
            for key in self._covering(pod):
                spent[key] += 1
                if self._spent[key] + spent[key] > self._all[key].allowed:
                    breaking.add(pod.uid)
        return breaking

    def _covering(self, pod: Pod) -> list[_Key]:
        keys = self._in_namespace[pod.namespace]
        return [key for key in keys if self._all[key].covers(pod, strict=self._strict)]
