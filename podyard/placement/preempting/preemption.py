"""Where evicting pods of lower priority would let a pod run, at the least cost. It changes nothing.

Arrays sift the nodes and put the likeliest first, and only some of those are worked out in full.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.placement import judge
from podyard.placement.cluster import Cluster
from podyard.placement.gangs.casualties import Casualties
from podyard.placement.preempting import leavers
from podyard.placement.preempting.budgets import Budgets
from podyard.placement.preempting.evictable import Evictable
from podyard.placement.preempting.nominations import room_freed
from podyard.placement.preempting.victims import Plan, fits_without, plan_on
from podyard.placement.rules import pod_affinity
from podyard.placement.table import MOST, Mask
from podyard.placement.turns.forecast import without_backfill
from podyard.placement.waits import Wait

_PLANS_TO_COMPARE = 24
_TO_SPARE_A_GANG = 8  # times as many, while every plan so far evicts a gang whole
_ROUNDING = 1e-9


def plan_or_wait(cluster: Cluster, pod: Pod, wait: Wait) -> Plan | Wait:
    """For a pod that fits nowhere as things are, because of `wait`."""
    if no_use := ruled_out(cluster, pod, wait):
        return no_use
    with without_backfill(cluster):
        if plan := best_plan(cluster, pod):
            return plan
        # An eviction may cure a node's first refusal, so a change to any later one matters too.
        return replace(wait, until=(*judge.topics(cluster, pod), *topics(cluster, [pod])))


def topics(cluster: Cluster, pods: Iterable[Pod]) -> tuple[Hashable, ...]:
    """Of the changes that no rule knows of, after which there may be victims for these pods."""
    spared = map(room_freed, set(leavers.counted_by(cluster, pods).values()))
    return Casualties, *spared


def ruled_out(cluster: Cluster, pod: Pod, wait: Wait) -> Wait | None:
    """The pod's wait, if it is no use to look for victims."""
    outranks_some = cluster.ledger(Evictable).levels_below(pod.priority)
    may_preempt = pod.may_preempt and pod.uid not in cluster.guests  # kube-scheduler does theirs
    if not (outranks_some and may_preempt) or judge.held(cluster, pod):
        return wait
    if why := cluster.no_preemption:
        return replace(wait, message=f"{wait.message} Preemption is off: {why}.")
    return None


def best_plan(
    cluster: Cluster, pod: Pod, budgets: Budgets | None = None, compare: int = _PLANS_TO_COMPARE
) -> Plan | None:
    """Of equal plans, that on the node for which the pod was nominated before."""
    plans: list[Plan] = []
    within_budgets = contained = False
    compare = min(compare, _PLANS_TO_COMPARE)
    leaving = leavers.counted_by(cluster, [pod]).keys()
    for plan in _plans(cluster, pod, budgets, leaving):
        plans.append(plan)
        within_budgets |= not plan.breaks_a_budget
        contained |= not plan.spills
        if within_budgets and len(plans) >= compare * (1 if contained else _TO_SPARE_A_GANG):
            break
    for plan in sorted(plans, key=lambda plan: plan.cost):
        # A victim may be the very pod that this one has to run beside.
        victims = frozenset(victim.uid for victim in plan.victims)
        outlooks = {victims, victims.union(leaving, leavers.withdrawn_with(cluster, plan.victims))}
        if all(fits_without(cluster, pod, plan.node, gone) for gone in outlooks):
            return plan
    return None


def _plans(
    cluster: Cluster, pod: Pod, budgets: Budgets | None, leaving: Collection[str]
) -> Iterator[Plan]:
    table, evictable = cluster.table, cluster.ledger(Evictable)
    possible = np.ones(len(table), dtype=np.bool_)
    if leaving:
        with cluster.without(*leaving):
            possible &= ~judge.refused_nodes(cluster, pod, [pod_affinity.refusals])
    curable = []
    for rule in judge.BESIDES_RESOURCES:
        for refusal in rule(cluster, pod):
            if refusal.blocker is None:
                possible &= ~refusal.nodes
                continue
            curable.append((refusal.nodes, refusal.blocker))
            if excess := refusal.excess:
                possible &= excess.pods <= evictable.matching(excess.key, refusal.blocker, pod)
    if not (rows := _likeliest_first(cluster, pod, possible)):
        return
    budgets, casualties = budgets or Budgets(cluster), Casualties(cluster, pod)
    for row in rows:
        blockers = [blocker for nodes, blocker in curable if nodes[row]]
        if plan := plan_on(cluster, pod, table.nodes[row].name, blockers, budgets, casualties):
            yield plan


def _likeliest_first(cluster: Cluster, pod: Pod, possible: Mask) -> list[int]:
    """By the priority that the evictions must reach, then by about how many it takes."""
    table, evictable = cluster.table, cluster.ledger(Evictable)
    short = {r: min(n, MOST + 1) * (1 - _ROUNDING) - table.free(r) for r, n in pod.shape.requests}
    any_victim = np.zeros(len(table), dtype=np.bool_)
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
        rows += found[np.ceil(needed[found]).argsort(kind="stable")].tolist()
        possible = possible & ~enough
    if (before := table.row_of.get(pod.nominated_node)) in rows:
        rows.insert(0, rows.pop(rows.index(before)))
    return rows
