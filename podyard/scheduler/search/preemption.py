"""Plan the evictions that would let a pod or a gang run. The cluster is left as it was found."""

import heapq
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import cast

from msgspec.structs import replace

from podyard.model.duration import spell
from podyard.model.pod import Pod
from podyard.scheduler.filters import maintenance, registry
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.search.progress import Goal, Progress
from podyard.scheduler.search.victims import cluster_wide, for_gang, terminating
from podyard.scheduler.search.victims.for_gang import Preemption
from podyard.scheduler.search.victims.for_pod import VictimSearch
from podyard.scheduler.search.victims.standing import StandingNominations
from podyard.scheduler.search.work import UNLIMITED, WorkBudget
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import WAITING_FOR_GANG
from podyard.scheduler.state.guarantees import asked_by, covers, guarantees, guarantor
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.victim_policy import ByGuarantee, policy_for
from podyard.scheduler.values.events import (
    BelowGuarantee,
    BorrowersChanged,
    CapacityFreed,
    Event,
    GangVictimsChanged,
    ReservationChanged,
)
from podyard.scheduler.values.share_tree import ShareNode
from podyard.scheduler.values.unschedulable import Unschedulable

_SCOPE = replace(DEFAULT_SCOPE.without_backfill(), headroom=False)  # cluster_wide.py sees to that


def plan(
    cluster: Cluster, unit: Unit, why: Unschedulable, progress: Progress
) -> Preemption | Unschedulable | None:
    """Return places and victims for a unit that does not fit because of `why`, or why it waits.

    None means that the search needs another step.
    """
    scope, why = _terms(cluster, unit, why)
    if scope is None:
        return why
    found = (_for_gang if unit.gang else _for_pod)(cluster, unit, why, progress, scope)
    if isinstance(found, Preemption):
        found = _checked(cluster, found, scope) or why
    if isinstance(found, Unschedulable):
        events = *why.requeue_on, *found.requeue_on, *_events(cluster, unit.pods)
        return replace(found, requeue_on=events)
    return found


def scope_for_batches(cluster: Cluster, unit: Unit, why: Unschedulable) -> Scope | None:
    """Return the scope in which a gang's victims may be chosen batch by batch, if they may."""
    scope, _ = _terms(cluster, unit, why)
    return None if scope is None or cluster_wide.apply_to(cluster, unit.pods[0], scope) else scope


def _terms(cluster: Cluster, unit: Unit, why: Unschedulable) -> tuple[Scope | None, Unschedulable]:
    """Return the scope of the search, or None if there is to be none, and why the unit may wait."""
    if why.reason == WAITING_FOR_GANG:  # It may yet fit in free capacity.
        return None, why
    pods, scope = unit.pods[: unit.need], _SCOPE
    if cluster.share_tree.has_guarantees:
        share = guarantor(cluster, pods)
        scope = replace(scope, guarantor=share.name if share else None)
        why = replace(
            why, requeue_on=(*why.requeue_on, *_guarantees_in_reach(cluster, pods, share))
        )
    preemptor = next((pod for pod in unit.pods if may_try(cluster, pod, scope)), None)
    if preemptor is None:
        return None, why
    if reason := why_barred(cluster, preemptor):
        return None, replace(why, message=f"{why.message} {reason}")
    return _for_reclaim(cluster, preemptor, scope, why) if scope.guarantor else (scope, why)


def may_try(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> bool:
    """Return whether the pod is one that preempts, and any occupant could be its victim."""
    return (
        pod.may_preempt
        and pod.uid not in cluster.extender_pods  # kube-scheduler preempts for those.
        and bool(scope.guarantor or policy_for(cluster, pod, scope).tiers())
        and not FILTERS.pre_filter(cluster, pod, scope)
    )


def _guarantees_in_reach(
    cluster: Cluster, pods: Sequence[Pod], within: ShareNode | None
) -> Iterator[Event]:
    """Yield the events after which the pods may stay within a guarantee that they now exceed."""
    limits = guarantees(cluster).limits
    for share in takewhile(
        lambda each: each is not within, cluster.share_tree.share_of(pods[0]).path
    ):
        if share.guarantee and covers(limits[share.name], {}, asked_by(cluster, pods)):
            yield BelowGuarantee(share.name)


def _for_reclaim(
    cluster: Cluster, pod: Pod, scope: Scope, why: Unschedulable
) -> tuple[Scope, Unschedulable]:
    """Return the scope of a search for borrowers, and why the pod waits if that finds none.

    Work that lies partly within its guarantee is a last resort. It is spared for up to `minRunTime`
    while there are borrowers that are too young to be reclaimed.
    """
    min_run_time = cluster.settings.fairness.min_run_time
    due = ByGuarantee(cluster, pod, scope).next_of_age
    if due == math.inf:
        return replace(scope, straddlers=True), why
    patient_until = pod.created + min_run_time
    if patient_until > cluster.now:
        due = min(due, patient_until)
    cluster.preemptions.next_of_age = min(cluster.preemptions.next_of_age, due)
    remark = f"It may reclaim room from borrowers once they have run for {spell(min_run_time)}."
    scope = replace(scope, straddlers=patient_until <= cluster.now)
    return scope, replace(why, message=f"{why.message} {remark}")


def _checked(cluster: Cluster, found: Preemption, scope: Scope) -> Preemption | None:
    """Return the preemption with all the victims that it needs, or None if it is not allowed."""
    pods = [pod for pod, _ in found.places]
    if scope.guarantor and any(pod.shape.devices for pod in pods):
        with cluster.begin() as tx:  # a claim may come to more than the least that it counts as
            tx.remove(*(victim.uid for victim in found.victims))
            pods = [registry.allocate(cluster, *place, scope).pod for place in found.places]
        pods = [replace(pod, shape=replace(pod.shape, devices=None)) for pod in pods]
    # A gang may have placed larger members than its first, or its share may have grown meanwhile.
    share = guarantor(cluster, pods) if scope.guarantor else None
    if scope.guarantor and not (share and any(each.name == scope.guarantor for each in share.path)):
        return None
    if cluster_wide.apply_to(cluster, pods[0], scope):
        if (whole := cluster_wide.complete(cluster, found, scope)) is None:
            return None
        found = whole
    # The search has asked this of each node's victims, but a gang waits for the slowest of all.
    slowest = heapq.nlargest(1, found.victims, key=lambda v: v.grace_period * (not v.terminating))
    is_late = any(maintenance.is_too_late(cluster, *place, slowest) for place in found.places)
    return None if is_late else found


def why_barred(cluster: Cluster, pod: Pod) -> str | None:
    """Return a sentence on why the pod may not evict for the time being, or None if it may."""
    if why := cluster.no_preemption:
        return f"Preemption is off: {why}."
    why = cluster.preemptions.bars(pod)
    return why and f"It evicts nobody for a while, because {why}."


def _for_pod(
    cluster: Cluster, unit: Unit, why: Unschedulable, progress: Progress, scope: Scope
) -> Preemption | Unschedulable | None:
    (pod,) = unit.pods
    if cluster_wide.apply_to(cluster, pod, scope):
        node = select_node(cluster, pod, scope)
        if isinstance(node, str):
            return Preemption([(pod, node)], [])
    search = VictimSearch(cluster, pod, scope, progress.seen, WorkBudget(UNLIMITED))
    best = search.best(pod, alone=True)
    if search.is_unfinished:
        return None
    progress.seen.clear()
    if best:
        return Preemption([(pod, best.node)], list(best.victims))
    # An eviction may lift a node's first rejection, so a change to any later one matters too.
    return replace(why, requeue_on=FILTERS.events(cluster, pod, _SCOPE))


def _for_gang(
    cluster: Cluster, unit: Unit, why: Unschedulable, progress: Progress, scope: Scope
) -> Preemption | Unschedulable | None:
    start = partial(for_gang.search, pods=unit.pods, need=unit.need, scope=scope)
    outdated = cast(Preemption | str, "")
    found = progress.advance(cluster, unit, Goal.VICTIMS, start, outdated)
    if not isinstance(found, str):
        return found
    message = f"{why.message} {found}" if found else why.message
    return Unschedulable(why.reason, message, (*why.requeue_on, ReservationChanged()))


def _events(cluster: Cluster, pods: Sequence[Pod]) -> tuple[Event, ...]:
    """Return the events, unknown to the filters, after which there may be victims for the pods."""
    spared = map(CapacityFreed, set(terminating.counted_by(cluster, pods).values()))
    standing = StandingNominations(cluster, pods[0], _SCOPE).events()
    tree = cluster.share_tree
    borrowers = [BorrowersChanged()] if tree.has_guarantees or tree.headroom else []
    return GangVictimsChanged(), *spared, *standing, *borrowers
