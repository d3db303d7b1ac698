"""The fewest and least important pods that must leave one node for a pod to fit there.

As in kube-scheduler, all the candidates are taken away and then put back one at a time, the most
worth keeping first, unless the pod would then not fit.
"""

from collections.abc import Callable, Iterable, Sequence

from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.search.victims.budgets import Budgets
from podyard.scheduler.search.victims.cost import Cost, by_importance, cost_of, loses_nothing
from podyard.scheduler.search.victims.gang_victims import GangVictims
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import Evictable


class Plan(Value, frozen=True):
    node: str
    victims: tuple[Pod, ...]  # some may be leaving already, or have only a claim to lose
    cost: Cost
    spills: bool = False  # a victim takes the rest of its gang with it


def plan_on(
    cluster: Cluster,
    pod: Pod,
    node: str,
    blockers: Sequence[Callable[[Pod], bool]],
    budgets: Budgets,
    gang_victims: GangVictims,
    is_needed: Callable[[Pod], bool],
) -> Plan | None:
    """`blockers` are those of the refusals of this node that are not about resources.

    `is_needed` picks out pods that a nomination depends on, which are kept first.
    """
    lower = by_importance(cluster, cluster.index(Evictable).below(pod.priority, node))
    harmless = {other.uid for other in lower if loses_nothing(cluster, other)}
    exposed = [other for other in lower if other.uid not in harmless]
    staying, protected = gang_victims.sift(lower)
    protected |= budgets.broken_by(exposed)
    lower = [other for other in lower if other.uid not in staying]
    if not all(any(map(blocker, lower)) for blocker in blockers):
        return None
    rejections = cluster.preemptions.rejections
    lower.sort(key=lambda other: (other.uid in harmless, other.uid not in protected))
    lower.sort(key=lambda other: (not is_needed(other), -rejections[other.uid]))
    blocking = {other.uid for other in lower if any(blocker(other) for blocker in blockers)}
    victims = _not_spared(cluster, pod, node, lower, blocking)
    if not victims:
        return None
    mates = gang_victims.mates(victims)
    if going := {mate.uid for mate in mates}.intersection(other.uid for other in lower):
        # Since these go with their gang, others on this node may stay.
        lower.sort(key=lambda other: other.uid in going or other.uid in harmless)
        victims = _not_spared(cluster, pod, node, lower, blocking) or victims
        mates = gang_victims.mates(victims)
    cost = cost_of(cluster, pod, node, victims + mates, budgets)
    return Plan(node, (*victims, *mates), cost, spills=bool(mates and cost.total))


def fits_without(
    cluster: Cluster,
    pod: Pod,
    node: str,
    uids: Iterable[str],
    rules: Sequence[registry.Rule] = registry.RULES,
) -> bool:
    with cluster.without(*uids):
        return registry.allows(cluster, pod, node, rules)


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
    others = registry.BESIDES_RESOURCES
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
