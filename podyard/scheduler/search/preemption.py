"""Plan the evictions that would let a pod or a gang run. The cluster is left as it was found."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.progress import Goal, Progress
from podyard.scheduler.search.victims import for_gang, terminating
from podyard.scheduler.search.victims.for_gang import Preemption
from podyard.scheduler.search.victims.for_pod import VictimSearch
from podyard.scheduler.search.victims.standing import StandingNominations
from podyard.scheduler.search.work import UNLIMITED, WorkBudget
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import policy_for
from podyard.scheduler.state.gangs import WAITING_FOR_GANG
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.events import (
    CapacityFreed,
    Event,
    GangVictimsChanged,
    ReservationChanged,
)
from podyard.scheduler.values.unschedulable import Unschedulable

_SCOPE = DEFAULT_SCOPE.without_backfill()


def plan(
    cluster: Cluster, unit: Unit, why: Unschedulable, progress: Progress
) -> Preemption | Unschedulable | None:
    """Return places and victims for a unit that does not fit because of `why`, or why it waits.

    None means that the search needs another step.
    """
    preemptor = next((pod for pod in unit.pods if may_try(cluster, pod)), None)
    if preemptor is None or why.reason == WAITING_FOR_GANG:  # It may yet fit in free capacity.
        return why
    if reason := why_barred(cluster, preemptor):
        return replace(why, message=f"{why.message} {reason}")
    found = (_for_gang if unit.gang else _for_pod)(cluster, unit, why, progress)
    if isinstance(found, Unschedulable):
        return replace(found, requeue_on=(*found.requeue_on, *_events(cluster, unit.pods)))
    return found


def may_try(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> bool:
    """Return whether the pod is one that preempts, and any occupant could be its victim."""
    return (
        pod.may_preempt
        and pod.uid not in cluster.extender_pods  # kube-scheduler preempts for those.
        and bool(policy_for(cluster, pod).tiers())
        and not FILTERS.pre_filter(cluster, pod, scope)
    )


def why_barred(cluster: Cluster, pod: Pod) -> str | None:
    """Return a sentence on why the pod may not evict for the time being, or None if it may."""
    if why := cluster.no_preemption:
        return f"Preemption is off: {why}."
    why = cluster.preemptions.bars(pod)
    return why and f"It evicts nobody for a while, because {why}."


def _for_pod(
    cluster: Cluster, unit: Unit, why: Unschedulable, progress: Progress
) -> Preemption | Unschedulable | None:
    (pod,) = unit.pods
    search = VictimSearch(cluster, pod, _SCOPE, progress.seen, WorkBudget(UNLIMITED))
    best = search.best(pod, alone=True)
    if search.is_unfinished:
        return None
    progress.seen.clear()
    if best:
        return Preemption([(pod, best.node)], list(best.victims))
    # An eviction may lift a node's first rejection, so a change to any later one matters too.
    return replace(why, requeue_on=FILTERS.events(cluster, pod, _SCOPE))


def _for_gang(
    cluster: Cluster, unit: Unit, why: Unschedulable, progress: Progress
) -> Preemption | Unschedulable | None:
    start = partial(for_gang.search, pods=unit.pods, need=unit.need, scope=_SCOPE)
    outdated = cast(Preemption | str, "")
    found = progress.advance(cluster, unit, Goal.VICTIMS, start, outdated)
    if not isinstance(found, str):
        return found
    message = f"{why.message} {found}" if found else why.message
    return Unschedulable(why.reason, message, (*why.requeue_on, ReservationChanged()))


def _events(cluster: Cluster, pods: Sequence[Pod]) -> tuple[Event, ...]:
    """Return the events, unknown to the filters, after which there may be victims for the pods."""
    spared = map(CapacityFreed, set(terminating.counted_by(cluster, pods).values()))
    return GangVictimsChanged(), *spared, *StandingNominations(cluster, pods[0], _SCOPE).events()
