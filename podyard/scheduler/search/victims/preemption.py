"""Where evicting pods of lower priority would let a pod run, at the least cost. It changes nothing.

Arrays sift the nodes and put the likeliest first, and only some of those are worked out in full.
A long search goes on in steps of bounded work.
"""

import heapq
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import pod_affinity, registry
from podyard.scheduler.scores import avoided
from podyard.scheduler.search import effort
from podyard.scheduler.search.forecast import without_backfill
from podyard.scheduler.search.victims import terminating
from podyard.scheduler.search.victims.budgets import Budgets
from podyard.scheduler.search.victims.cost import Cost
from podyard.scheduler.search.victims.gang_victims import GangVictims
from podyard.scheduler.search.victims.node_victims import Plan, fits_without, plan_on
from podyard.scheduler.search.victims.nominations import capacity_freed
from podyard.scheduler.search.victims.standing import Standing
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import Evictable
from podyard.scheduler.state.node_table import MOST, Mask
from podyard.scheduler.values.unschedulable import Unschedulable

BARRED = "It evicts nobody for a while, because its bind failed after it last did."

_PLANS_TO_COMPARE = 24
_TO_SPARE_A_GANG = 8  # times as many, while every plan so far evicts a gang whole
_WORK_PER_STEP = 10_000
_WORK_FOR_A_SET = 100_000  # of pods that have to be planned in one step
_WORK_PER_PASS = 10  # of the rules over the nodes, for a plain pod
_NODES_ONCE_SPENT = 2  # so that a search gets on even with no work left
_MOST_SIFTED = 4  # refusals, since each takes a look at every pod
_ROUNDING = 1e-9

_Blockers = list[tuple[Mask, Callable[[Pod], bool]]]


@dataclass(slots=True)
class _Seen:
    """The nodes that have no plan for some alike pods, or only one that is a last resort."""

    nodes: set[str] = field(default_factory=set)
    last_resorts: list[tuple[Cost, int, str]] = field(default_factory=list)  # a heap


@dataclass(slots=True)
class Progress:
    """How far a search for victims has come, for the next step or the next member of a gang."""

    work_left: int = _WORK_FOR_A_SET  # a unit is about what one look at one pod takes
    finished: bool = True
    seen: dict[Hashable, _Seen] = field(default_factory=dict)  # by likeness

    def look_again_at(self, nodes: Collection[str]) -> None:
        for seen in self.seen.values():
            seen.nodes.difference_update(nodes)

    def charge_for_rules(self, pod: Pod, passes: int = 1) -> None:
        self.work_left -= passes * _WORK_PER_PASS * effort.weight(pod)


def plan_or_wait(
    cluster: Cluster, pod: Pod, wait: Unschedulable, progress: Progress
) -> Plan | Unschedulable | None:
    """For a pod that fits nowhere because of `wait`. None if the search needs another step."""
    if no_use := ruled_out(cluster, pod, wait):
        return no_use
    progress.work_left = _WORK_PER_STEP
    with without_backfill(cluster):
        plan = best_plan(
            cluster, pod, progress, Standing(cluster, pod), Budgets(cluster), alone=True
        )
        if not (plan or progress.finished):
            return None
        progress.seen.clear()
        # An eviction may cure a node's first refusal, so a change to any later one matters too.
        return plan or replace(
            wait, requeue_on=(*registry.events(cluster, pod), *events(cluster, [pod]))
        )


def plan_at_once(cluster: Cluster, pod: Pod, progress: Progress) -> Plan | None:
    """Return the best plan that the work which is left can find."""
    if ruled_out(cluster, pod, Unschedulable("", "")):
        return None
    progress.seen.clear()
    with without_backfill(cluster):
        return best_plan(cluster, pod, progress, Standing(cluster, pod), Budgets(cluster))


def events(cluster: Cluster, pods: Sequence[Pod]) -> tuple[Hashable, ...]:
    """Of the changes that no rule knows of, after which there may be victims for these pods."""
    spared = map(capacity_freed, set(terminating.counted_by(cluster, pods).values()))
    return GangVictims, *spared, *Standing(cluster, pods[0]).events()


def ruled_out(cluster: Cluster, pod: Pod, wait: Unschedulable) -> Unschedulable | None:
    """The pod's wait, if it is no use to look for victims."""
    outranks_some = cluster.index(Evictable).levels_below(pod.priority)
    may_preempt = (
        pod.may_preempt and pod.uid not in cluster.extender_pods
    )  # kube-scheduler does theirs
    if not (outranks_some and may_preempt) or registry.held(cluster, pod):
        return wait
    if why := cluster.no_preemption:
        return replace(wait, message=f"{wait.message} Preemption is off: {why}.")
    if cluster.preemptions.bars(pod):
        return replace(wait, message=f"{wait.message} {BARRED}")
    return None


def best_plan(
    cluster: Cluster,
    pod: Pod,
    progress: Progress,
    standing: Standing,
    budgets: Budgets,
    compare: int = _PLANS_TO_COMPARE,
    *,
    alone: bool = False,
) -> Plan | None:
    """Return the cheapest plan found. Of equal ones, that on the node it was nominated for before.

    If the work runs out, a pod that is placed `alone` gets no plan until a later step. A member of
    a gang gets the best so far.
    """
    search = _Search(cluster, pod, progress, standing, budgets, alone)
    while True:
        plans = search.explore(min(compare, _PLANS_TO_COMPARE))
        if alone and not progress.finished:
            return None
        # A last resort may still be cheaper: a DaemonSet's pod of a lower priority, say.
        if plans and (best := search.first_sound(chain(search.last_resorts(plans[0].cost), plans))):
            return best
        if not (plans and progress.finished):
            return search.first_sound(search.last_resorts())


class _Search:
    def __init__(
        self,
        cluster: Cluster,
        pod: Pod,
        progress: Progress,
        standing: Standing,
        budgets: Budgets,
        alone: bool,
    ) -> None:
        self._cluster, self._pod, self._progress, self._alone = cluster, pod, progress, alone
        self._standing, self._budgets = standing, budgets
        self._casualties = GangVictims(cluster, pod)
        self._leaving = terminating.counted_by(cluster, [pod]).keys()
        self._seen = seen = progress.seen.setdefault(
            registry.equivalence_key(cluster, pod), _Seen()
        )
        self._possible, self._blockers = _sift(cluster, pod, self._leaving)
        nodes = cluster.table.nodes
        rows = _likeliest_first(cluster, pod, self._possible)
        self._unseen = (nodes[row].name for row in rows if nodes[row].name not in seen.nodes)
        progress.charge_for_rules(pod, 2)
        progress.work_left -= len(self._leaving) + len(seen.nodes) // 50

    def explore(self, compare: int) -> list[Plan]:
        """Look at further nodes, and return the ordinary plans among them, cheapest first."""
        progress, seen, plans = self._progress, self._seen, list[Plan]()
        progress.finished = True
        found, contained = 0, False
        for count, node in enumerate(self._unseen, 1):
            if plan := self._plan_on(node):
                found, contained = found + 1, contained or not plan.spills
            if plan and plan.cost.is_ordinary:
                plans.append(plan)
            else:
                seen.nodes.add(node)
                if plan:
                    heapq.heappush(seen.last_resorts, (plan.cost, len(seen.nodes), node))
            if plans and found >= compare * (1 if contained else _TO_SPARE_A_GANG):
                break
            if self._is_spent(count):
                progress.finished = bool(plans)
                break
        return sorted(plans, key=lambda plan: plan.cost)

    def last_resorts(self, below: Cost | None = None) -> Iterator[Plan]:
        """Yield the plans that were put off, cheapest first, as they would be now."""
        heap = self._seen.last_resorts
        while heap and (below is None or heap[0][0] < below):
            if plan := self._plan_on(heapq.heappop(heap)[2]):
                yield plan

    def first_sound(self, plans: Iterable[Plan]) -> Plan | None:
        for count, plan in enumerate(plans, 1):
            if self._is_sound(plan):
                self._seen.nodes.discard(plan.node)  # it will have changed for the next member
                return plan
            self._seen.nodes.add(plan.node)
            if self._is_spent(count):
                self._progress.finished = False
                break
        return None

    def _is_spent(self, nodes_tried: int) -> bool:
        return self._progress.work_left <= 0 and nodes_tried >= _NODES_ONCE_SPENT

    def _plan_on(self, node: str) -> Plan | None:
        cluster, pod, progress = self._cluster, self._pod, self._progress
        row = cluster.table.row_of.get(node)
        if row is None or not self._possible[row]:  # it has changed since an earlier step
            return None
        blockers = [blocker for nodes, blocker in self._blockers if nodes[row]]
        needed = self._standing.is_partner
        plan = plan_on(cluster, pod, node, blockers, self._budgets, self._casualties, needed)
        occupants = cluster.occupants.get(node, {}).values()
        blocking = sum(any(blocker(each) for blocker in blockers) for each in occupants)
        progress.charge_for_rules(pod, blocking)
        progress.work_left -= _WORK_PER_PASS + len(occupants) + blocking**2
        if plan:
            progress.work_left -= len(plan.victims) + plan.cost.dependents
        return plan

    def _is_sound(self, plan: Plan) -> bool:
        """A victim may be the very pod that this one, or a nominated one, has to run beside."""
        cluster, pod = self._cluster, self._pod
        victims = frozenset(victim.uid for victim in plan.victims)
        all_gone = victims.union(self._leaving, terminating.withdrawn_with(cluster, plan.victims))
        self._progress.charge_for_rules(pod)
        self._progress.work_left -= len(all_gone)
        if not all(fits_without(cluster, pod, plan.node, gone) for gone in {victims, all_gone}):
            return False
        # What a gang's members do to a spread is known only once they are all placed.
        return not self._standing.undone_by([(pod, plan.node)] if self._alone else [], plan.victims)


def _sift(cluster: Cluster, pod: Pod, leaving: Collection[str]) -> tuple[Mask, _Blockers]:
    """Return the nodes that evictions could open, and the refusals that those must lift."""
    evictable = cluster.index(Evictable)
    possible = np.ones(len(cluster.table), dtype=np.bool_)
    if leaving:
        with cluster.without(*leaving):
            possible &= ~registry.rejected_nodes(cluster, pod, [pod_affinity.rejections])
    curable = []
    for rule in registry.BESIDES_RESOURCES:
        for rejection in rule(cluster, pod):
            if rejection.blocker is None:
                possible &= ~rejection.nodes
            elif rejection.nodes.any():
                curable.append((rejection.nodes, rejection.blocker))
                if (excess := rejection.excess) and len(curable) <= _MOST_SIFTED:
                    possible &= excess.pods <= evictable.matching(
                        excess.key, rejection.blocker, pod
                    )
    return possible, curable


def _likeliest_first(cluster: Cluster, pod: Pod, possible: Mask) -> list[int]:
    """By the priority that the evictions must reach, then by about how many it takes.

    Nodes that the pod avoids come last.
    """
    table, evictable = cluster.table, cluster.index(Evictable)
    short = {r: min(n, MOST + 1) * (1 - _ROUNDING) - table.free(r) for r, n in pod.shape.requests}
    any_victim = np.zeros(len(table), dtype=np.bool_)
    shuffled, times = avoided.shuffled(cluster, pod), avoided.times(cluster, pod)
    rows: list[int] = []
    for level in evictable.levels_below(pod.priority):
        count = evictable.held(level, "pods")
        any_victim |= count > 0
        enough = possible & any_victim
        needed = np.zeros(len(table))
        for resource in short:
            held = evictable.held(level, resource)
            needed = np.maximum(needed, short[resource] * count / held.clip(1))
            short[resource] = short[resource] - held
            enough &= short[resource] <= 0
        found = np.flatnonzero(enough)
        order = np.ceil(needed[found]) if shuffled is None else shuffled[found]
        rows += found[order.argsort(kind="stable")].tolist()
        possible = possible & ~enough
    if (before := table.row_of.get(pod.nominated_node)) in rows:
        rows.insert(0, rows.pop(rows.index(before)))
    return rows if times is None else sorted(rows, key=times.tolist().__getitem__)
