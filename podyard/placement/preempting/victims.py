"""The fewest and least important pods that must leave one node for a pod to fit there.

As in kube-scheduler, all the candidates are taken away and then put back one at a time, the most
worth keeping first, unless the pod would then not fit.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.placement import judge
from podyard.placement.cluster import Cluster
from podyard.placement.gangs.casualties import Casualties
from podyard.placement.preempting.budgets import Budgets
from podyard.placement.preempting.evictable import Evictable


class Plan(Value, frozen=True):
    node: str
    victims: tuple[Pod, ...]  # some may be leaving already, or have only a nomination to lose
    cost: tuple[float, ...]
    spills: bool = False  # a victim takes the rest of its gang with it

    @property
    def breaks_a_budget(self) -> bool:
        return self.cost[0] > 0


def plan_on(
    cluster: Cluster,
    pod: Pod,
    node: str,
    blockers: Sequence[Callable[[Pod], bool]],
    budgets: Budgets,
    casualties: Casualties,
) -> Plan | None:
    """`blockers` are those of the refusals of this node that are not about resources."""
    lower = cluster.ledger(Evictable).below(pod.priority, node)
    lower.sort(key=_importance)
    harmless = {other.uid for other in lower if _loses_nothing(cluster, other)}
    exposed = [other for other in lower if other.uid not in harmless]
    staying, protected = casualties.sift(lower)
    protected |= budgets.broken_by(exposed)
    lower = [other for other in lower if other.uid not in staying]
    if not all(any(map(blocker, lower)) for blocker in blockers):
        return None
    lower.sort(key=lambda other: (other.uid in harmless, other.uid not in protected))
    blocking = {other.uid for other in lower if any(blocker(other) for blocker in blockers)}
    victims = _not_spared(cluster, pod, node, lower, blocking)
    if not victims:
        return None
    mates = casualties.mates(victims)
    if going := {mate.uid for mate in mates}.intersection(other.uid for other in lower):
        # Since these go with their gang, others on this node may stay.
        lower.sort(key=lambda other: other.uid in going or other.uid in harmless)
        victims = _not_spared(cluster, pod, node, lower, blocking) or victims
        mates = casualties.mates(victims)
    harmed = [other for other in (*victims, *mates) if not _loses_nothing(cluster, other)]
    cost = _cost(harmed, len(budgets.broken_by(harmed)))
    return Plan(node, (*victims, *mates), cost, spills=bool(mates and harmed))


def fits_without(
    cluster: Cluster,
    pod: Pod,
    node: str,
    uids: Iterable[str],
    rules: Sequence[judge.Rule] = judge.RULES,
) -> bool:
    with cluster.without(*uids):
        return judge.allows(cluster, pod, node, rules)


def _not_spared(
    cluster: Cluster, pod: Pod, node: str, candidates: list[Pod], blocking: set[str]
) -> list[Pod] | None:
    """Resources take only arithmetic. The other rules are asked about the `blocking` pods."""
    allocatable, used = cluster.nodes[node].allocatable, cluster.used[node]
    spare = {r: allocatable.get(r, 0) - used.get(r, 0) - n for r, n in pod.shape.requests}
    if cluster.nominees.pods:
        table = cluster.table
        for resource in spare:
            kept = cluster.nominees.kept_from(pod, resource, table)
            spare[resource] -= int(kept[table.row_of[node]])
    sizes = [[(r, n) for r, n in other.shape.requests if r in spare] for other in candidates]
    for size in sizes:
        for resource, amount in size:
            spare[resource] += amount
    others = judge.BESIDES_RESOURCES
    gone = set(blocking)
    if min(spare.values()) < 0 or (gone and not fits_without(cluster, pod, node, gone, others)):
        return None
    victims = []
    for other, size in zip(candidates, sizes, strict=True):
        if all(amount <= spare[resource] for resource, amount in size) and (
            other.uid not in gone or fits_without(cluster, pod, node, gone - {other.uid}, others)
        ):
            gone.discard(other.uid)
            for resource, amount in size:
                spare[resource] -= amount
        else:
            victims.append(other)
    return victims


def _loses_nothing(cluster: Cluster, pod: Pod) -> bool:
    return pod.terminating or pod.uid in cluster.doomed or bool(cluster.nomination(pod.uid))


def _importance(pod: Pod) -> tuple[float, float]:
    """Lower for more important: a higher priority, then a longer run."""
    return -pod.priority, math.inf if pod.started is None else pod.started


def _cost(harmed: list[Pod], budgets_broken: int) -> tuple[float, ...]:
    """kube-scheduler's order. Its sum of priorities is offset so that fewer victims always win."""
    if not harmed:
        return 0, -math.inf
    top_priority, earliest_start = min(map(_importance, harmed))
    total = sum(victim.priority + 2**31 for victim in harmed)
    return budgets_broken, -top_priority, total, len(harmed), -earliest_start
