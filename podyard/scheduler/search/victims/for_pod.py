"""Find the node on which evictions would let one pod run at the least cost.

Columns sift the nodes and put the likeliest first, and only some of those are worked out in full.
A long search goes on in calls of bounded work. The cluster is left as it was found.
"""

import heapq
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters import maintenance, pod_affinity
from podyard.scheduler.filters.registry import EXCEPT_RESOURCES, FILTERS
from podyard.scheduler.scores import avoided
from podyard.scheduler.search import work
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.search.progress import Seen, SeenNodes
from podyard.scheduler.search.victims import terminating
from podyard.scheduler.search.victims.budgets import DisruptionBudgets
from podyard.scheduler.search.victims.cost import Cost
from podyard.scheduler.search.victims.node_victims import Candidate, NodeVictims
from podyard.scheduler.search.victims.standing import StandingNominations
from podyard.scheduler.search.work import WorkBudget
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import VictimPolicy, count_matching
from podyard.scheduler.state.node_table import MOST, Mask
from podyard.scheduler.state.scope import Scope

WORK_FOR_MANY = 100_000  # for the pods of a gang or a planned set together

_CANDIDATES_TO_COMPARE = 24
_TO_SPARE_A_GANG = 8  # times as many, while every candidate so far evicts a gang whole
_WORK_PER_CALL = 10_000
_NODES_ONCE_SPENT = 2  # so that a search gets on even with no work left
_NODES_KEPT = 32
_MOST_SIFTED = 4  # rejections, since each takes a look at every pod
_ROUNDING = 1e-9

_Blockers = list[tuple[Mask, Callable[[Pod], bool]]]


class VictimSearch:
    """The search for the victims of a lone pod, or of a gang's members in turn, during one step."""

    def __init__(
        self,
        cluster: Cluster,
        preemptor: Pod,
        scope: Scope,
        seen: Seen,
        budget: WorkBudget,
        chosen: Sequence[Pod] = (),
    ) -> None:
        """Once `budget` is spent, each pod gets the best found so far.

        `chosen` are victims of earlier steps, which have been taken off their nodes.
        """
        self.cluster, self.scope, self.seen, self.budget = cluster, scope, seen, budget
        self.standing = StandingNominations(cluster, preemptor, scope)
        self.disruption_budgets = DisruptionBudgets(cluster)
        self.disruption_budgets.charge(chosen)
        self.chosen = list(chosen)
        self.orders: dict[Hashable, list[str]] = {}  # the likeliest nodes, by equivalence key
        self.is_unfinished = False  # the last call of `best` has to be repeated

    def best(
        self, pod: Pod, compare: int = _CANDIDATES_TO_COMPARE, *, alone: bool = False
    ) -> Candidate | None:
        """Return the cheapest of about `compare` candidates, or None if there is none yet.

        Of equal ones, the node that the pod was nominated for before wins. A pod that is `alone` is
        the whole plan, so its own effect on standing nominations can be judged at once.
        """
        call = _Call(self, pod, compare, alone)
        best = call.run(min(compare, _CANDIDATES_TO_COMPARE))
        self.is_unfinished = best is None and call.is_cut_short and not self.budget.is_spent
        return best

    def choose(self, victims: Sequence[Pod]) -> None:
        """Count these victims against the budgets and the policy, for the next member."""
        self.chosen += victims
        pending = self.cluster.pending_eviction
        self.disruption_budgets.charge(pod for pod in victims if pod.uid not in pending)


class _Call:
    def __init__(self, search: VictimSearch, pod: Pod, compare: int, alone: bool) -> None:
        cluster, scope = search.cluster, search.scope
        self.is_cut_short = False
        self._search, self._cluster, self._pod, self._alone = search, cluster, pod, alone
        self._work = WorkBudget(_WORK_PER_CALL, part_of=search.budget)
        self._pass = work.of_pass(pod)
        self._victims = NodeVictims(
            cluster, pod, scope, search.disruption_budgets, search.standing, search.chosen
        )
        self._leaving = terminating.counted_by(cluster, [pod]).keys()
        key = FILTERS.equivalence_key(cluster, pod, scope)
        self._seen = seen = search.seen.setdefault(key, SeenNodes())
        policy = self._victims.policy
        self._possible, self._blockers = _sift(cluster, pod, scope, policy, self._leaving)
        # Where each member takes the first candidate, one order of the nodes serves for many.
        earlier = search.orders.get(key, ()) if compare == 1 and not entangled(pod) else ()
        self._unseen = (name for name in self._in_order(key, earlier) if name not in seen.nodes)
        self._work.spend(2 * self._pass + len(self._leaving))

    def run(self, compare: int) -> Candidate | None:
        while ordinary := self._explore(compare):
            # A last resort may still be cheaper: a DaemonSet's pod of a lower priority, say.
            if best := self._first_sound(chain(self._last_resorts(ordinary[0].cost), ordinary)):
                return best
            if self.is_cut_short:
                break
        if self.is_cut_short and not self._search.budget.is_spent:
            return None
        return self._first_sound(self._last_resorts())

    def _in_order(self, key: Hashable, earlier: Iterable[str]) -> Iterator[str]:
        yield from earlier
        cluster, seen = self._cluster, self._seen.nodes
        self._work.spend(len(seen) // 50)
        rows = _likeliest_first(cluster, self._pod, self._victims.policy, self._possible)
        names = (name for row in rows if (name := cluster.table.nodes[row].name) not in seen)
        likeliest = self._search.orders[key] = list(islice(names, _NODES_KEPT))
        yield from chain(likeliest, names)

    def _explore(self, compare: int) -> list[Candidate]:
        """Look at further nodes, and return the ordinary candidates among them, cheapest first."""
        seen, ordinary = self._seen, list[Candidate]()
        found, spares_gangs = 0, False
        for count, node in enumerate(self._unseen, 1):
            if candidate := self._candidate(node):
                found, spares_gangs = found + 1, spares_gangs or not candidate.breaks_gang
            if candidate and candidate.cost.is_ordinary:
                ordinary.append(candidate)
            else:
                seen.nodes.add(node)
                if candidate:
                    heapq.heappush(seen.last_resorts, (candidate.cost, len(seen.nodes), node))
            if ordinary and found >= compare * (1 if spares_gangs else _TO_SPARE_A_GANG):
                break
            if self._is_spent(count):
                self.is_cut_short = not ordinary
                break
        return sorted(ordinary, key=lambda candidate: candidate.cost)

    def _last_resorts(self, below: Cost | None = None) -> Iterator[Candidate]:
        """Yield the candidates that were put off, cheapest first, as they would be now."""
        heap = self._seen.last_resorts
        while heap and (below is None or heap[0][0] < below):
            if candidate := self._candidate(heapq.heappop(heap)[2]):
                yield candidate

    def _first_sound(self, candidates: Iterable[Candidate]) -> Candidate | None:
        for count, candidate in enumerate(candidates, 1):
            if self._is_sound(candidate):
                self._seen.nodes.discard(candidate.node)  # It will differ for the next member.
                return candidate
            self._seen.nodes.add(candidate.node)
            if self._is_spent(count):
                self.is_cut_short = True
                break
        return None

    def _is_spent(self, nodes_tried: int) -> bool:
        spent = self._work.is_spent or self._search.budget.is_spent
        return spent and nodes_tried >= _NODES_ONCE_SPENT

    def _candidate(self, node: str) -> Candidate | None:
        row = self._cluster.table.row_of.get(node)
        if row is None or not self._possible[row]:  # It has changed since an earlier call.
            return None
        blockers = [blocker for nodes, blocker in self._blockers if nodes[row]]
        candidate = self._victims.on(node, blockers)
        occupants = self._cluster.occupants.get(node, {}).values()
        blocking = sum(any(blocker(each) for blocker in blockers) for each in occupants)
        self._work.spend(work.PER_PASS + len(occupants) + blocking * (self._pass + blocking))
        if candidate:
            self._work.spend(len(candidate.victims) + candidate.cost.dependents)
        return candidate

    def _is_sound(self, candidate: Candidate) -> bool:
        """Return False if a victim would leave too late, or this pod or a nominee needs it near."""
        node, victims = candidate.node, candidate.victims
        if maintenance.is_too_late(self._cluster, self._pod, node, victims):
            return False
        uids = frozenset(victim.uid for victim in victims)
        all_gone = uids.union(self._leaving, terminating.withdrawn_with(self._cluster, victims))
        self._work.spend(self._pass + len(all_gone))
        if not all(self._victims.fits_without(node, gone) for gone in {uids, all_gone}):
            return False
        # What a gang's members do to a spread is known only once they are all placed.
        places = [(self._pod, node)] if self._alone else []
        return not self._search.standing.undone_by(places, victims)


def _sift(
    cluster: Cluster, pod: Pod, scope: Scope, policy: VictimPolicy, leaving: Collection[str]
) -> tuple[Mask, _Blockers]:
    """Return the nodes that evictions could open, and the rejections that those must lift."""
    possible = np.ones(len(cluster.table), dtype=np.bool_)
    if leaving:
        with cluster.begin() as tx:
            tx.remove(*leaving)
            for rejection in pod_affinity.rejections(cluster, pod, scope):
                possible &= ~rejection.nodes
    curable = []
    for rejection in EXCEPT_RESOURCES.rejections(cluster, pod, scope):
        if rejection.blocker is None:
            possible &= ~rejection.nodes
        elif rejection.nodes.any():
            curable.append((rejection.nodes, rejection.blocker))
            if (excess := rejection.excess) and len(curable) <= _MOST_SIFTED:
                blockers = count_matching(cluster, policy, excess.key, rejection.blocker)
                possible &= excess.pods <= blockers
    return possible, curable


def _likeliest_first(cluster: Cluster, pod: Pod, policy: VictimPolicy, possible: Mask) -> list[int]:
    """Return rows by the tier that the evictions must reach, then by about how many it takes.

    Nodes that the pod avoids come last.
    """
    table = cluster.table
    lack = {r: min(n, MOST + 1) * (1 - _ROUNDING) - table.free(r) for r, n in pod.shape.requests}
    any_victim = np.zeros(len(table), dtype=np.bool_)
    shuffled, times = avoided.shuffled(cluster, pod), avoided.times(cluster, pod)
    rows: list[int] = []
    for tier in policy.tiers():
        count = policy.held(tier, "pods")
        any_victim |= count > 0
        enough = possible & any_victim
        needed = np.zeros(len(table))
        for resource in lack:
            held = policy.held(tier, resource)
            needed = np.maximum(needed, lack[resource] * count / held.clip(1))
            lack[resource] = lack[resource] - held
            enough &= lack[resource] <= 0
        found = np.flatnonzero(enough)
        order = np.ceil(needed[found]) if shuffled is None else shuffled[found]
        rows += found[order.argsort(kind="stable")].tolist()
        possible = possible & ~enough
    if (before := table.row_of.get(pod.nominated_node)) is not None and before in rows:
        rows.insert(0, rows.pop(rows.index(before)))
    return rows if times is None else sorted(rows, key=times.tolist().__getitem__)
