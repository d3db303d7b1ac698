"""Who may be evicted for whom. Nothing else in the scheduler decides that.

Some things hold under every policy, and so are no part of one: `Evictable` says which pods podyard
may evict at all, and the search for victims sees to disruption budgets and to whole gangs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from podyard.model.namespace import Namespace
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Column

# In floating point, which no sum overflows. It is for sifting nodes, never for the last word.
Amounts = NDArray[np.float64]


class Tier(NamedTuple):
    """Pods that cost about the same to evict."""

    priority: int
    terminating: bool


class Evictable:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._anyone = cluster.settings.preemption.victims == "any"
        self._held: dict[Tier, dict[str, dict[str, int]]] = defaultdict(dict)  # node, resource

    def includes(self, pod: Pod) -> bool:
        """Deleting a mirror pod frees nothing, because its static pod runs on."""
        ours = pod.scheduler == self._cluster.settings.scheduler_name
        return (ours or self._anyone) and not pod.mirror

    def count(self, pod: Pod, node: str, sign: int) -> None:
        if not self.includes(pod):
            return
        level = Tier(pod.priority, pod.terminating)
        held = self._held[level].setdefault(node, {})
        for resource, amount in pod.shape.requests:
            held[resource] = held.get(resource, 0) + sign * amount
        if not held["pods"]:
            del self._held[level][node]
            if not self._held[level]:
                del self._held[level]

    def tiers(self) -> Collection[Tier]:
        """Return the tiers that have any pods."""
        return self._held.keys()

    def levels_below(self, priority: int) -> list[Tier]:
        """The cheapest to evict first: those that are leaving anyway, then by priority."""
        lower = (level for level in self._held if level[0] < priority)
        return sorted(lower, key=lambda level: (not level[1], level[0]))

    def below(self, priority: int, node: str) -> list[Pod]:
        occupants = self._cluster.occupants.get(node, {}).values()
        lower = (pod for pod in occupants if pod.priority < priority and self.includes(pod))
        return [pod for pod in lower if not self._cluster.is_overdue(pod)]

    def matching(self, key: Hashable, test: Callable[[Pod], bool], preemptor: Pod) -> Column:
        """For each node, how many of its possible victims pass the test that `key` names."""
        priority, namespaces = preemptor.priority, self._cluster.store.revision(Namespace)
        return self._cluster.table.by_node(
            ("evictable blockers", key, priority, namespaces),
            lambda node: sum(map(test, self.below(priority, node))),
        )

    def held_on(self, level: Tier, node: str, resource: str) -> int:
        return self._held.get(level, {}).get(node, {}).get(resource, 0)

    def held(self, level: Tier, resource: str) -> Amounts:
        return self._cluster.table.by_node(
            ("evictable", level, resource),
            lambda node: min(self.held_on(level, node, resource), MOST),
        ).astype(np.float64)


class VictimPolicy(Protocol):
    """The pods that one preemptor may evict."""

    @property
    def key(self) -> Hashable:
        """Return a value that policies share only if they allow the same victims, for caches."""

    def allows(self, victim: Pod, chosen: Sequence[Pod] = ()) -> bool:
        """Return whether the pod may be evicted in addition to the victims chosen so far."""

    def tiers(self) -> Sequence[Tier]:
        """Return the groups of possible victims, the cheapest to evict first."""

    def held(self, tier: Tier, resource: str) -> Amounts:
        """Return an upper bound, for each node, on what evicting the tier would free."""

    def held_on(self, tier: Tier, resource: str, node: str) -> int:
        """Return the same bound for one node, without the cost of a whole column."""


class ByPriority:
    """Kubernetes's policy: a pod may evict any number of pods of lower priority."""

    def __init__(self, cluster: Cluster, priority: int) -> None:
        self._cluster, self._priority = cluster, priority

    @property
    def key(self) -> Hashable:
        return ByPriority, self._priority

    def allows(self, victim: Pod, chosen: Sequence[Pod] = ()) -> bool:
        return self._outranks(victim.priority)

    def tiers(self) -> Sequence[Tier]:
        tiers = self._cluster.index(Evictable).tiers()
        lower = (tier for tier in tiers if self._outranks(tier.priority))
        return sorted(lower, key=lambda tier: (not tier.terminating, tier.priority))

    def held(self, tier: Tier, resource: str) -> Amounts:
        return self._cluster.index(Evictable).held(tier, resource)

    def held_on(self, tier: Tier, resource: str, node: str) -> int:
        return self._cluster.index(Evictable).held_on(tier, node, resource)

    def _outranks(self, priority: int) -> bool:
        return priority < self._priority


def policy_for(cluster: Cluster, preemptor: Pod) -> VictimPolicy:
    """Return the policy under which the pod preempts."""
    return ByPriority(cluster, preemptor.priority)


def possible_victims(cluster: Cluster, policy: VictimPolicy, node: str) -> list[Pod]:
    """Return the pods on the node that could each be evicted, and be counted on to leave."""
    includes = cluster.index(Evictable).includes
    allowed = filter(policy.allows, cluster.occupants.get(node, {}).values())
    return [pod for pod in allowed if includes(pod) and not cluster.is_overdue(pod)]
