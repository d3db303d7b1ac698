"""What a policy for victims is, and the policy of priorities. victim_policy.py chooses one.

Some things hold under every policy, and so are no part of one: `Evictable` says which pods podyard
may evict at all, and the search for victims sees to disruption budgets and to whole gangs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from podyard.model.namespace import Namespace
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Column
from podyard.scheduler.values.allocation import AllocationKind

# In floating point, which no sum overflows. It is for sifting nodes, never for the last word.
Amounts = NDArray[np.float64]


class Tier(NamedTuple):
    """Pods that cost about the same to evict."""

    priority: int
    terminating: bool
    age: int = 0  # it rises with the time that they have run, where that counts


class Evictable:
    """An index of what the pods that podyard may evict at all hold, by tier, node and resource."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._anyone = cluster.settings.preemption.victims == "any"
        self._held: dict[Tier, dict[str, dict[str, int]]] = defaultdict(dict)
        self._placeholders: set[str] = set()  # UIDs

    def includes(self, pod: Pod) -> bool:
        """Return whether podyard may evict the occupant at all.

        Deleting a mirror pod frees nothing, because its static pod runs on. A placeholder has no
        pod to delete, and is given up only if it is revocable.
        """
        ours = pod.scheduler == self._cluster.settings.scheduler_name
        return (ours or self._anyone) and not pod.mirror and pod.uid not in self._placeholders

    def copy_from(self, other: "Evictable") -> None:
        """Take over the counts of another cluster that has the same occupants."""
        self._placeholders = other._placeholders.copy()
        for tier, by_node in other._held.items():
            self._held[tier] = {node: held.copy() for node, held in by_node.items()}

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Follow an occupant that comes or goes."""
        allocation = self._cluster.allocations.get(pod.uid)
        if (
            allocation
            and allocation.kind is AllocationKind.PLACEHOLDER
            and not allocation.is_revocable
        ):
            self._placeholders.add(pod.uid)
        if not self.includes(pod):
            if sign < 0:
                self._placeholders.discard(pod.uid)
            return
        tier = Tier(pod.priority, pod.terminating)
        held = self._held[tier].setdefault(node, {})
        for resource, amount in pod.shape.requests:
            held[resource] = held.get(resource, 0) + sign * amount
        if not held["pods"]:
            del self._held[tier][node]
            if not self._held[tier]:
                del self._held[tier]

    def tiers(self) -> Collection[Tier]:
        """Return the tiers that have any pods."""
        return self._held.keys()

    def held_on(self, tier: Tier, resource: str, node: str) -> int:
        """Return how much of the resource the tier holds on one node."""
        return self._held.get(tier, {}).get(node, {}).get(resource, 0)

    def held(self, tier: Tier, resource: str) -> Amounts:
        """Return how much of the resource the tier holds on each node."""
        return self._cluster.table.by_node(
            ("evictable", tier, resource),
            lambda node: min(self.held_on(tier, resource, node), MOST),
        ).astype(np.float64)


class VictimPolicy(Protocol):
    """The pods that one preemptor may evict."""

    reclaims: bool  # whether the preemptor stays within a guarantee

    @property
    def key(self) -> float:
        """Return a priority that no victim reaches, by which bounds can be cached."""

    def allows(self, victim: Pod) -> bool:
        """Return False if the pod may not be evicted, whichever others are."""

    def taker(self, chosen: Sequence[Pod] = ()) -> Callable[[Pod], bool]:
        """Return a test of whether a pod may go besides `chosen` and those that it has passed."""

    def unfairness(self, victims: Sequence[Pod], chosen: Sequence[Pod] = ()) -> int | None:
        """Return 0 for victims of first choice, more for others, and None if not all may go."""

    def tiers(self) -> Sequence[Tier]:
        """Return the groups of possible victims, the cheapest to evict first."""

    def held(self, tier: Tier, resource: str) -> Amounts:
        """Return an upper bound, for each node, on what evicting the tier would free."""

    def held_on(self, tier: Tier, resource: str, node: str) -> int:
        """Return the same bound for one node, without the cost of a whole column."""


class ByPriority:
    """Kubernetes's policy: a pod may evict any number of pods of lower priority."""

    def __init__(self, cluster: Cluster, priority: float) -> None:
        self.reclaims = False
        self._cluster, self._priority = cluster, priority

    @property
    def key(self) -> float:
        return self._priority

    def allows(self, victim: Pod) -> bool:
        return self._outranks(victim.priority)

    def taker(self, chosen: Sequence[Pod] = ()) -> Callable[[Pod], bool]:
        return self.allows

    def unfairness(self, victims: Sequence[Pod], chosen: Sequence[Pod] = ()) -> int | None:
        return 0

    def tiers(self) -> Sequence[Tier]:
        tiers = self._cluster.index(Evictable).tiers()
        lower = (tier for tier in tiers if self._outranks(tier.priority))
        return sorted(lower, key=lambda tier: (not tier.terminating, tier.priority))

    def held(self, tier: Tier, resource: str) -> Amounts:
        return self._cluster.index(Evictable).held(tier, resource)

    def held_on(self, tier: Tier, resource: str, node: str) -> int:
        return self._cluster.index(Evictable).held_on(tier, resource, node)

    def _outranks(self, priority: int) -> bool:
        return priority < self._priority


def possible_victims(cluster: Cluster, policy: VictimPolicy, node: str) -> list[Pod]:
    """Return the pods on the node that could each be evicted, and be counted on to leave."""
    includes = cluster.index(Evictable).includes
    allowed = filter(policy.allows, cluster.occupants.get(node, {}).values())
    return [pod for pod in allowed if includes(pod) and not cluster.is_overdue(pod)]


def allowed_together(policy: VictimPolicy, pods: Iterable[Pod], chosen: Sequence[Pod]) -> list[Pod]:
    """Return the pods that the policy allows, each in addition to those before it and `chosen`."""
    return list(filter(policy.taker(chosen), pods))


def count_matching(
    cluster: Cluster, policy: VictimPolicy, key: Hashable, test: Callable[[Pod], bool]
) -> Column:
    """Return, for each node, at most how many victims pass the test that `key` stands for."""
    loosest = ByPriority(cluster, policy.key)
    return cluster.table.by_node(
        ("possible victims", key, policy.key, cluster.store.revision(Namespace)),
        lambda node: sum(map(test, possible_victims(cluster, loosest, node))),
    )
