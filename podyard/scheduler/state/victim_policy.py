"""Who may be evicted for whom once shares have guarantees, and which policy applies to a pod.

A preemptor and a victim meet where their paths through the tree part. Work that stays within a
guarantee below that point may *reclaim* from the other side, whatever the priorities. Other work
needs a higher priority. Either way, each share on the victim's side keeps its guarantee.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import Amounts, ByPriority, Tier, VictimPolicy
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.guarantees import Requests, asked_by, covers, guarantees, total_of
from podyard.scheduler.state.holdings import Holdings, Slots, may_be_reclaimed
from podyard.scheduler.state.promised import Promised
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.shares import NOTHING, Ledger, Shares, charge
from podyard.scheduler.values.allocation import AllocationKind

_AGE_STEP = 4  # each tier of reclaimed pods has run up to so many times as long as the one before


def policy_for(cluster: Cluster, preemptor: Pod, scope: Scope = DEFAULT_SCOPE) -> VictimPolicy:
    """Return the policy under which the pod preempts."""
    if cluster.share_tree.has_guarantees:
        return ByGuarantee(cluster, preemptor, scope)
    return ByPriority(cluster, preemptor.priority)


class _Side(NamedTuple):
    """A victim's share, as the preemptor sees it."""

    is_own: bool
    is_reclaimed: bool  # the preemptor's guarantee counts against it
    guaranteed: tuple[str, ...]  # the shares that stand between it and the preemptor


class _Gang(NamedTuple):
    members: list[Pod]  # those that are placed and not leaving
    spare: int
    started: float  # its first member's start, so that replacing members does not keep it young
    preemptible: bool


class ByGuarantee(ByPriority):
    """The policy of a cluster with guarantees. It holds only until the cluster changes."""

    def __init__(self, cluster: Cluster, preemptor: Pod, scope: Scope) -> None:
        super().__init__(cluster, preemptor.priority)
        self.reclaims = scope.guarantor is not None
        self._preemptor, self._scope = preemptor, scope
        self._sides: dict[str, _Side] = {}
        self._gangs: dict[str, _Gang] = {}

    @property
    def key(self) -> float:
        return math.inf if self.reclaims else self._priority

    def allows(self, victim: Pod) -> bool:
        if not (self._outranks(victim.priority) or self._may_reclaim(victim)):
            return False
        return self._is_leaving(victim) or not self._is_exempt(victim)

    def taker(self, chosen: Sequence[Pod] = ()) -> Callable[[Pod], bool]:
        return _Tally(self, chosen).take

    def unfairness(self, victims: Sequence[Pod], chosen: Sequence[Pod] = ()) -> int | None:
        tally = _Tally(self, chosen)
        if not all(map(tally.take, victims)):
            return None
        # Under a full cap, a victim from outside it would have to be joined by one from inside.
        tenants = (self._cluster.share_tree.payer(victim).tenant for victim in victims)
        outside = any(not self._full_caps.issubset(tenant) for tenant in tenants)
        return 2 * tally.goes_below_a_guarantee() + outside

    def tiers(self) -> Sequence[Tier]:
        return list(self._sifted[0]) if self.reclaims else super().tiers()

    def held(self, tier: Tier, resource: str) -> Amounts:
        slots = self._sifted[0].get(tier, np.zeros(0, np.intp))
        return self._cluster.index(Holdings).by_node(slots, resource)

    def likely_victims(self, resource: str, share: str | None) -> Iterable[Pod]:
        """Yield pods that hold the resource, within a share if one is given, cheapest first."""
        holdings, tree = self._cluster.index(Holdings), self._cluster.share_tree
        tiers = self._sifted[0].values()
        within = np.zeros(holdings.group_count, np.bool_)
        for number, pod in holdings.groups():
            within[number] = share is None or share in tree.payer(pod).tenant
        for slots in tiers:
            rows = holdings.columns[slots]
            useful = within[rows["group"]] & (holdings.amounts(slots, resource) > 0)
            newest_first = slots[useful][np.argsort(-rows["started"][useful], kind="stable")]
            yield from filter(None, map(holdings.pods.__getitem__, newest_first.tolist()))

    @property
    def next_of_age(self) -> float:
        """Return when the next borrower of a wanted resource will have run for `minRunTime`."""
        return self._sifted[1]

    # One victim

    def _side(self, victim: Pod) -> _Side:
        tree = self._cluster.share_tree
        payer = tree.payer(victim)
        if (side := self._sides.get(payer.share.name)) is None:
            own, theirs = tree.payer(self._preemptor).tenant[:-1], payer.tenant[:-1]
            limits, guarantor = guarantees(self._cluster).limits, self._scope.guarantor
            side = self._sides[payer.share.name] = _Side(
                own == theirs,
                guarantor in own and guarantor not in theirs,
                tuple(name for name in theirs if name in limits and name not in own),
            )
        return side

    def _may_reclaim(self, victim: Pod) -> bool:
        if not (self.reclaims and self._side(victim).is_reclaimed and may_be_reclaimed(victim)):
            return False
        if victim.started is None or self._is_leaving(victim):
            return True
        started = gang.started if (gang := self._gang(victim)) else victim.started
        return started + self._cluster.settings.fairness.min_run_time <= self._cluster.now

    def _is_exempt(self, victim: Pod) -> bool:
        """Return whether the pod may not be preempted by another share.

        The mark holds only within the guarantee, or pods could borrow first and be marked later.
        """
        if victim.workload.preemptible or self._side(victim).is_own:
            return False
        if (gang := self._gang(victim)) and gang.preemptible:
            return False
        cluster = self._cluster
        share = cluster.share_tree.share_of(victim)
        stated = dict.fromkeys(guarantees(cluster).devices, 0) | share.guarantee
        marked = cluster.index(Shares).unpreemptible.get(share.name, NOTHING)
        return covers(stated, NOTHING, [(r, amount) for r, amount in marked.items() if amount])

    def _is_leaving(self, pod: Pod) -> bool:
        return pod.terminating or pod.uid in self._cluster.pending_eviction

    def _gang(self, pod: Pod) -> _Gang | None:
        allocation = self._cluster.allocations.get(pod.uid)
        if pod.gang is None or (allocation and allocation.kind is not AllocationKind.BIND):
            return None
        if pod.gang.key not in self._gangs:
            gang = self._cluster.index(GangIndex).gangs[pod.gang.key]
            members = list(gang.placed())
            self._gangs[pod.gang.key] = _Gang(
                members,
                gang.spare(),
                min((each.started for each in members if each.started is not None), default=0),
                any(each.workload.preemptible for each in members),
            )
        return self._gangs[pod.gang.key]

    def _deciding(self, share: str, requests: Requests) -> list[tuple[str, int, int]]:
        """Return the resources that say whether a pod borrows, with the guarantee and its request.

        A pod with devices is judged by those alone: a share's GPU work is safe within its GPUs,
        however many CPUs its other work borrows.
        """
        guaranteed = guarantees(self._cluster)
        limits = guaranteed.limits[share]
        found = [(r, limits[r], amount) for r, amount in requests if r in limits]
        return [each for each in found if each[0] in guaranteed.devices] or found

    # The whole cluster

    @cached_property
    def _promised(self) -> Ledger:
        return self._cluster.index(Promised).ledger()

    def _staying(self, share: str, resource: str) -> int:
        shares = self._cluster.index(Shares)
        used, *going = (
            ledger.get(share, NOTHING).get(resource, 0)
            for ledger in (shares.used, shares.leaving, self._promised)
        )
        return used - sum(going)

    @cached_property
    def _full_caps(self) -> set[str]:
        pod, used = self._preemptor, self._cluster.index(Shares).used
        return {
            cap.account
            for cap in self._cluster.share_tree.payer(pod).caps
            for resource, amount in pod.shape.requests
            if used.get(cap.account, NOTHING).get(resource, 0) + amount
            > cap.amounts.get(resource, math.inf)
        }

    def _may_borrow(self, pod: Pod) -> bool:
        """Return False if no pod with this one's share and resources can be above a guarantee."""
        used = self._cluster.index(Shares).used
        for share in self._side(pod).guaranteed:
            deciding, held = self._deciding(share, pod.shape.requests), used.get(share, NOTHING)
            if deciding and all(held.get(r, 0) <= limit for r, limit, _ in deciding):
                return False
        return True

    @cached_property
    def _sifted(self) -> tuple[dict[Tier, Slots], float]:
        """Return the slots of all that may be victims, by tier, and `next_of_age`."""
        cluster, holdings = self._cluster, self._cluster.index(Holdings)
        holdings.update()
        borrows, reclaimed = np.zeros((2, holdings.group_count), np.bool_)
        for number, pod in holdings.groups():
            borrows[number], reclaimed[number] = self._may_borrow(pod), self._side(pod).is_reclaimed
        rows = holdings.columns
        slots = np.flatnonzero(borrows[rows["group"]] | rows["terminating"])
        rows = rows[slots]
        outranked, leaving = rows["priority"] < self._priority, rows["terminating"]
        reclaimed = reclaimed[rows["group"]] & rows["reclaimable"] & ~outranked
        of_age = rows["started"] + cluster.settings.fairness.min_run_time
        young = reclaimed & ~leaving & (of_age > cluster.now) & np.isfinite(of_age)
        possible = outranked | (reclaimed & (~young | rows["in_gang"]))
        wanted = np.zeros(np.count_nonzero(young), np.bool_)
        if self._scope.guarantor:
            for resource, _, _ in self._deciding(
                self._scope.guarantor, asked_by(self._cluster, [self._preemptor])
            ):
                wanted |= holdings.amounts(slots[young], resource) > 0
        return self._by_tier(slots[possible]), float(of_age[young][wanted].min(initial=math.inf))

    def _by_tier(self, slots: Slots) -> dict[Tier, Slots]:
        rows = self._cluster.index(Holdings).columns[slots]
        minutes = (self._cluster.now - rows["started"]).clip(60) / 60
        age = np.ceil(np.log(minutes) / np.log(_AGE_STEP)).astype(np.int64) * self.reclaims
        keys = np.array([age, rows["priority"], ~rows["terminating"]])
        order = np.lexsort(keys)
        keys, slots = keys[:, order], slots[order]
        starts = np.flatnonzero(np.diff(keys, prepend=keys[:, :1] - 1).any(axis=0))
        return {
            Tier(priority, not staying, age): part
            for (age, priority, staying), part in zip(
                keys[:, starts].T.tolist(), np.split(slots, starts)[1:], strict=True
            )
        }


class _Floor(NamedTuple):
    """What a victim needs of its share once all victims have gone, in one of these resources."""

    resources: tuple[tuple[str, int, int], ...]  # each with the guarantee and the victim's amount
    may_straddle: bool  # it is enough that the victim would not fit within the guarantee again


class _Tally:
    """Adds victims one at a time, as long as every one of them is work that its share borrows."""

    def __init__(self, policy: ByGuarantee, chosen: Sequence[Pod]) -> None:
        self._policy, self._cluster = policy, policy._cluster
        self._taken: Ledger = {}
        self._floors: dict[str, dict[str, set[_Floor]]] = defaultdict(dict)  # by share and gang
        self._members: dict[str, list[Pod]] = defaultdict(list)  # those taken, by gang
        self._broken: set[str] = set()
        gone: dict[str, list[Pod]] = defaultdict(list)  # off their nodes already, by gang
        for pod in chosen:
            if self._cluster.entry(pod.uid):
                self.take(pod)
            elif not policy._is_leaving(pod):
                gone[pod.gang.key if pod.gang else ""].append(pod)
        for key, pods in gone.items():
            gang = policy._gang(pods[0])
            alike = {(pod.namespace, pod.workload.share, pod.shape): [pod] for pod in pods}
            for unit in [pods] if gang and not gang.members else alike.values():
                for share, floor in self._floors_of(unit[0], total_of(unit)):
                    self._floors[share].setdefault(key, set()).add(floor)

    def take(self, pod: Pod) -> bool:
        """Add the pod if it may go too, and return whether it may."""
        policy, gang = self._policy, self._policy._gang(pod)
        if not policy.allows(pod):
            return False
        key = pod.gang.key if pod.gang and gang else ""
        if key in self._broken or policy._is_leaving(pod):
            return True
        going, breaks = [pod], gang is not None and len(self._members[key]) >= gang.spare
        if gang and breaks:
            taken = {member.uid for member in self._members[key]}
            going = [member for member in gang.members if member.uid not in taken] or going
        size = total_of(going)
        floors = list(self._floors_of(pod, size))
        guaranteed, more = policy._side(pod).guaranteed, Counter(dict(size))
        for share in guaranteed:
            # The members that it has lost so far no longer count by themselves if it goes whole.
            earlier = (
                floor
                for owner, owned in self._floors[share].items()
                if not (breaks and owner == key)
                for floor in owned
            )
            new = (floor for name, floor in floors if name == share)
            if not all(self._holds(share, floor, more) for floor in (*earlier, *new)):
                return False
        charge(self._taken, guaranteed, size)
        self._members[key].append(pod)
        if breaks:
            self._broken.add(key)
            for share in guaranteed:
                self._floors[share].pop(key, None)
        for share, floor in floors:
            self._floors[share].setdefault(key, set()).add(floor)
        return True

    def goes_below_a_guarantee(self) -> bool:
        """Return whether some share loses work that lay partly within its guarantee."""
        return not all(
            self._holds(share, floor._replace(may_straddle=False), Counter())
            for share, by_gang in self._floors.items()
            for floors in by_gang.values()
            for floor in floors
        )

    def _floors_of(self, pod: Pod, size: Requests) -> Iterable[tuple[str, _Floor]]:
        policy = self._policy
        may_straddle = policy._scope.straddlers and policy._may_reclaim(pod)
        for share in policy._side(pod).guaranteed:
            if deciding := policy._deciding(share, size):
                yield share, _Floor(tuple(deciding), may_straddle)

    def _holds(self, share: str, floor: _Floor, more: Counter[str]) -> bool:
        taken = self._taken.get(share, NOTHING)
        for resource, guarantee, amount in floor.resources:
            left = self._policy._staying(share, resource) - taken.get(resource, 0) - more[resource]
            if left >= guarantee or (floor.may_straddle and left + amount > guarantee):
                return True
        return False
