"""Find further victims for the limits that belong to no one node: shared caps, and headroom.

The search by node disregards both. Work within its guarantee may find a parent's cap filled by
borrowers on any nodes. A preemptor has to leave as much of the headroom free as it found, but
nobody is evicted to refill what other work has taken.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import caps, headroom
from podyard.scheduler.search.partial_plan import first_rejected
from podyard.scheduler.search.victims import terminating
from podyard.scheduler.search.victims.budgets import DisruptionBudgets
from podyard.scheduler.search.victims.for_gang import Preemption
from podyard.scheduler.search.victims.gang_victims import GangVictims
from podyard.scheduler.search.victims.standing import StandingNominations
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.shares import NOTHING, Shares
from podyard.scheduler.state.victim_policy import ByGuarantee

_Limit = tuple[str | None, str]  # a share that has a cap, or None for headroom; and a resource

_MOST_LOOKED_AT = 2000  # pods, for one limit


def apply_to(cluster: Cluster, pod: Pod, scope: Scope) -> bool:
    """Return whether the search for the pod's victims disregards any such limit."""
    own = cluster.share_tree.payer(pod).caps
    shared = any(caps.is_shared(cap, scope.guarantor) for cap in own)
    return shared or bool(headroom.kept_from(cluster, pod))


def complete(cluster: Cluster, found: Preemption, scope: Scope) -> Preemption | None:
    """Return the preemption with the victims that those limits need too, or None if none do."""
    pods, leaving = [pod for pod, _ in found.places], terminating.leaving(cluster)
    to_keep = _headroom_to_keep(cluster, found, leaving)
    with cluster.begin() as tx:
        tx.remove(*(victim.uid for victim in found.victims))
        for pod, node in found.places:
            tx.allocate(pod, node)
        if not (short := _shortfall(cluster, pods, to_keep, scope)):
            return found
        # A nomination needs a victim to wait for, even if all that must go are leaving anyway.
        places = filter(None, map(cluster.place_of, sorted(leaving)))
        helping = (pod for pod, _ in places if _relief(cluster, [pod], short))
        awaited = [] if found.victims else list(islice(helping, 1))
        tx.remove(*leaving)
        more = _choose(
            cluster, pods[0], found.victims, _shortfall(cluster, pods, to_keep, scope), scope
        )
    if more is None:
        return None
    found = Preemption(found.places, [*found.victims, *(more or awaited)])
    gone = leaving.union(victim.uid for victim in found.victims)
    if first_rejected(cluster, found.places, replace(scope, guarantor=None), gone):
        return None
    return None if StandingNominations(cluster, pods[0], scope).undone_by(*found) else found


def _headroom_to_keep(cluster: Cluster, found: Preemption, leaving: Iterable[str]) -> Counter[str]:
    """Return how much of the headroom would be free without this preemption, by resource."""
    kept = Counter[str]()
    for pod in {(pod.shape, pod.priority): pod for pod, _ in found.places}.values():
        kept |= Counter(headroom.kept_from(cluster, pod))
    with cluster.begin() as tx:
        tx.remove(*leaving)
        for pod, node in found.places:
            if pod.nominated_node == node:  # an earlier leader's evictions freed its room
                tx.allocate(pod, node)
        return kept & Counter({resource: headroom.free(cluster, resource) for resource in kept})


def _shortfall(
    cluster: Cluster, placed: Sequence[Pod], to_keep: Counter[str], scope: Scope
) -> Counter[_Limit]:
    short = Counter[_Limit]({(None, r): n - headroom.free(cluster, r) for r, n in to_keep.items()})
    used = cluster.index(Shares).used
    for pod in {(pod.shape, pod.priority): pod for pod in placed}.values():
        for cap in cluster.share_tree.payer(pod).caps:
            for resource, _ in pod.shape.requests if caps.is_shared(cap, scope.guarantor) else ():
                held = used.get(cap.account, NOTHING).get(resource, 0)
                short[cap.account, resource] = held - cap.amounts.get(resource, held)
    return +short


def _relief(cluster: Cluster, victims: Iterable[Pod], limits: Iterable[_Limit]) -> Counter[_Limit]:
    """Return what the evictions would give back under each of the limits."""
    relief: Counter[_Limit] = Counter()
    for pod, node in filter(None, (cluster.place_of(victim.uid) for victim in victims)):
        requests, tenant = dict(pod.shape.requests), cluster.share_tree.payer(pod).tenant
        row = cluster.table.row_of.get(node)
        for share, resource in limits:
            if share in tenant if share else row is not None and headroom.in_service(cluster)[row]:
                relief[share, resource] += requests.get(resource, 0)
    return +relief


def _choose(
    cluster: Cluster, pod: Pod, chosen: Sequence[Pod], short: Counter[_Limit], scope: Scope
) -> list[Pod] | None:
    """Return victims that make up the shortfall, if it can without a gang or a budget."""
    if not short:
        return []
    strict = replace(scope, straddlers=False)
    for each, gently in dict.fromkeys([(strict, True), (strict, False), (scope, False)]):
        lacking, taken = short.copy(), []
        for victims in _candidates(cluster, pod, chosen, lacking, each, gently):
            taken.append((victims, relief := _relief(cluster, victims, short)))
            lacking.subtract(relief)
        if not +lacking:
            kept: dict[str, Pod] = {}
            for victims, relief in reversed(taken):
                # A gang that goes whole takes with it the members that it lost before.
                gangs = {victim.gang.key for victim in kept.values() if victim.gang}
                in_gang = victims[0].gang and victims[0].gang.key in gangs
                if in_gang or any(lacking[limit] + n > 0 for limit, n in relief.items()):
                    kept |= {victim.uid: victim for victim in victims}
                else:
                    lacking.update(relief)
            return list(kept.values())
    return None


def _candidates(
    cluster: Cluster,
    pod: Pod,
    chosen: Sequence[Pod],
    lacking: Counter[_Limit],
    scope: Scope,
    gently: bool,
) -> Iterator[list[Pod]]:
    """Yield pods that may go, each with any members that must go with it, while `lacking` lasts."""
    policy = ByGuarantee(cluster, pod, scope)
    take, gangs = policy.taker(chosen), GangVictims(cluster, pod, policy, chosen)
    budgets = DisruptionBudgets(cluster)
    budgets.charge(chosen)
    taken: dict[str, Pod] = {}
    for limit in list(lacking):
        for victim in islice(policy.likely_victims(limit[1], limit[0]), _MOST_LOOKED_AT):
            if lacking[limit] <= 0:
                break
            if victim.uid in taken or cluster.is_overdue(victim) or victim.terminating:
                continue
            members = [v for v in taken.values() if v.gang == victim.gang] if victim.gang else []
            others = gangs.other_members([*members, victim])
            if gangs.sift([victim, *members])[0] or not _relief(cluster, [victim], [limit]):
                continue
            if not (gently and (others or budgets.broken_by([victim]))) and take(victim):
                victims = [victim, *(other for other in others if other.uid not in taken)]
                taken |= {each.uid: each for each in victims}
                budgets.charge(victims)
                yield victims
