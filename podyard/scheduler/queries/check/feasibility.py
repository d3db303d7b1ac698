"""Whether some pods fit now, later or never, by the code that places real pods.

The cluster is left as it was found. The pods must not be taking capacity in it.
"""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from podyard.model.gang import PodGroup
from podyard.model.job import Job
from podyard.model.planning import SET_LABEL
from podyard.model.pod import Pod
from podyard.scheduler.filters import caps, time_limit
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queries.check.dry_run import GangBatches, Reasons, joining_gangs, why_not_now
from podyard.scheduler.queries.check.effort import TooMuchWork
from podyard.scheduler.queries.check.empty_cluster import EmptyClusterView
from podyard.scheduler.queries.check.moves import prospect
from podyard.scheduler.queries.check.never import (
    never_alone,
    never_by_own_constraints,
    never_together,
)
from podyard.scheduler.queries.shares import overruled
from podyard.scheduler.queries.time_facts import limit_facts, maintenance_facts
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search import estimates
from podyard.scheduler.search.demand import copies_of, demand_of
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices.amounts import DeviceAmounts
from podyard.scheduler.state.guarantees import guarantor
from podyard.scheduler.state.object_store import Stored
from podyard.scheduler.state.pod_groups import with_group
from podyard.scheduler.values.feasibility import Feasibility
from podyard.scheduler.values.journal import STORED
from podyard.scheduler.values.question import Batch, Question
from podyard.scheduler.values.steps import to_the_end
from podyard.scheduler.values.unschedulable import INVALID_GANG, Unschedulable

_MAX_WARNINGS = 20


def answer(cluster: Cluster, question: Question) -> Feasibility:
    """Judge the question's pods beside its other objects. Raises TooMuchWork.

    Of the objects that the cluster has already, only PodGroups are replaced for the time. A Job
    stands beside its namesake, whose pods still end by that one's deadline.
    """
    store, changed, batches = cluster.store, [], list(question.batches)
    with cluster.begin():  # which takes back the store's events, though not its changes
        try:
            for kind, fields in question.stored:
                item: Stored = msgspec.convert(fields, STORED[kind])
                known = store.get(type(item), item.name, getattr(item, "namespace", ""))
                if known and isinstance(item, Job):
                    item, known = replace(item, name=f"{item.name}/checked"), None
                    batches = [replace(b, pod=_with_owner(b.pod, item)) for b in batches]
                if known is None or isinstance(item, PodGroup):
                    changed.append((item, known))
                    store.put(item)
            batches = [replace(b, pod=with_group(store, b.pod)) for b in batches]
            batches = [replace(b, pod=cluster.index(DeviceAmounts).derive(b.pod)) for b in batches]
            found = feasibility_of(cluster, batches)
            return _with_time_facts(cluster, batches, found)
        finally:
            for item, known in reversed(changed):
                store.put(known) if known else store.remove(item)


def _with_owner(pod: Pod, job: Job) -> Pod:
    """Return the pod with the name that its Job now has, if this is its Job."""
    if pod.controller and pod.controller.uid == job.uid:
        return replace(pod, controller=replace(pod.controller, name=job.name))
    return pod


def feasibility_of(cluster: Cluster, batches: Sequence[Batch]) -> Feasibility:
    """Judge pods that would be created in this order. Raises TooMuchWork."""
    if rejected := next((batch for batch in batches if batch.rejection), None):
        return Feasibility("never", rejected.says(rejected.rejection))
    batches = [replace(each, pod=cluster.with_bounded_priority(each.pod)) for each in batches]
    batches = sorted(batches, key=lambda batch: -batch.pod.priority)
    with joining_gangs(cluster, batches) as gangs:
        try:
            reasons = why_not_now(cluster, batches, gangs)
        except TooMuchWork:
            if error := _why_never(cluster, batches, gangs):  # which arithmetic may still show
                return Feasibility("never", error)
            raise
        if not reasons:
            return Feasibility("now")
        if error := _why_never(cluster, batches, gangs):
            return Feasibility("never", error, tuple(each for each in reasons if each != error))
        reasons += _may_reclaim(cluster, batches, gangs)
        start = None
        with suppress(TooMuchWork):
            start, moving = _start(cluster, batches, gangs)
            reasons += moving
        return Feasibility("later", None, reasons, start, tuple(_incomplete(gangs.values())))


def _with_time_facts(cluster: Cluster, batches: Sequence[Batch], found: Feasibility) -> Feasibility:
    """Warn of what the settings would add or overrule, and name the maintenance that delays."""
    told = batches[:_MAX_WARNINGS] if found.verdict != "never" else ()
    warnings = [batch.says(fact) for batch in told for fact in limit_facts(cluster, batch.pod)]
    warnings += (batch.says(fact) for batch in told for fact in overruled(cluster, batch.pod))
    delayed = told if found.verdict == "later" else ()
    reasons = [b.says(fact) for b in delayed for fact in maintenance_facts(cluster, b.pod)]
    if not (warnings or reasons):
        return found
    return replace(
        found,
        warnings=(*found.warnings, *dict.fromkeys(warnings)),
        reasons=(*found.reasons, *dict.fromkeys(reasons)),
    )


def _may_reclaim(
    cluster: Cluster, batches: Sequence[Batch], gangs: dict[str, GangBatches]
) -> tuple[str, ...]:
    """Say so if the first pod or gang stays within a guarantee, and so need not wait its turn."""
    first = batches[0].pod
    if not (cluster.share_tree.has_guarantees and first.may_preempt) or cluster.no_preemption:
        return ()
    if FILTERS.pre_filter(cluster, first):
        return ()
    pods = [first]
    if first.gang and isinstance(need := (members := gangs[first.gang.key]).need, int):
        pods = [each.pod for each in members.batches for _ in range(min(each.copies, need))][:need]
    if not (share := guarantor(cluster, pods)):
        return ()
    within = f"It stays within the guarantee of {share.title(first.namespace)}"
    return (batches[0].says(f"{within}, so it may reclaim room from borrowers."),)


def _incomplete(gangs: Iterable[GangBatches]) -> Iterator[str]:
    """Warn of each gang that lacks members. It is not `never`, as other work may bring them."""
    for members in itertools.islice(gangs, _MAX_WARNINGS):
        gang, minimum = members.gang, members.gang.placeable_minimum
        if isinstance(members.need, Unschedulable) and isinstance(minimum, int):
            given = sum(batch.copies for batch in members.batches)
            yield (
                f"gang {gang.name} needs {minimum} members, and this makes only {given} "
                "at once; it will never start unless other work brings the rest"
            )


def _why_never(
    cluster: Cluster, batches: Sequence[Batch], gangs: dict[str, GangBatches]
) -> str | None:
    return next(filter(None, _obstacles(cluster, batches, gangs)), None)


def _obstacles(
    cluster: Cluster, batches: Sequence[Batch], gangs: dict[str, GangBatches]
) -> Iterator[str | None]:
    """Yield what stands in the way for good: of one pod, of a gang, and of all that run at once."""
    empty = cluster.index(EmptyClusterView)
    judged: set[Hashable] = set()
    for batch in batches:
        if (equivalence_key := FILTERS.equivalence_key(cluster, batch.pod)) not in judged:
            judged.add(equivalence_key)
            if too_long := time_limit.pre_filter(cluster, batch.pod):
                yield batch.says(too_long.message)
            yield (why := never_alone(empty, batch.pod)) and batch.says(why)
    for members in gangs.values():
        need, first = members.need, members.batches[0]
        if isinstance(need, Unschedulable):
            yield first.says(need.message) if need.reason == INVALID_GANG else None
        else:
            why = never_together(empty, members.batches, need, members.gang)
            why = why or never_by_own_constraints(empty, members.batches, need, batches)
            yield why and first.says(why)
    at_once = [batch for batch in batches if batch.together]
    for batch in at_once:
        if batch.copies > 1:
            gang = gangs[batch.pod.gang.key].gang if batch.pod.gang else None
            yield (why := never_together(empty, [batch], batch.copies, gang)) and batch.says(why)
    total = sum(batch.copies for batch in at_once)
    if len(at_once) > 1:
        yield never_together(empty, at_once, total)
    yield never_by_own_constraints(empty, at_once, total, batches)


def _start(
    cluster: Cluster, batches: Sequence[Batch], gangs: dict[str, GangBatches]
) -> tuple[float | None, Reasons]:
    """Estimate the start of one batch or one gang, and say if moves would bring it forward.

    For more, there is no one time. Of pods that may run in waves, it is the start of the first.
    """
    first = batches[0]
    pod, demand = first.pod, None
    copies = first.copies if first.together and not pod.gang else 1
    if SET_LABEL in pod.labels or caps.excess(cluster, pod, copies):
        return None, ()
    unit = Unit(pod.uid, (pod,), None, 0)
    if not gangs and len(batches) == 1:
        demand = copies_of(cluster, pod, copies)
    elif pod.gang and len((members := gangs[pod.gang.key]).batches) == len(batches):
        need = members.need
        if isinstance(need, int) and need:
            pods = tuple(members.candidates(cluster, need))
            unit = Unit(pod.gang.key, pods, None, 0, pod.gang.key, need)
            demand = demand_of(cluster, unit)
    if demand is None:
        return None, ()
    with estimates.behind_the_line(cluster):
        start, moves = to_the_end(estimates.start_of(cluster, demand)), prospect(cluster, unit)
    if not unit.gang and copies < first.copies and start is not None and start <= cluster.now:
        return None, ()  # some would start at once
    if moves is None or (start is not None and start <= moves.earliest):
        return start, ()
    is_all = unit.gang or copies == 1  # or the moves are only for the first copy
    return moves.earliest if is_all else None, (first.says(moves.reason),)
