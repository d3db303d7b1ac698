"""Why a pod waits, worked out afresh from the engine's present state, which it leaves unchanged."""

from typing import TYPE_CHECKING

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry, resources
from podyard.scheduler.queries.explain.amounts import figure, in_words, rounded_down
from podyard.scheduler.queries.explain.changes import Change, seeking_changes, smallest_changes
from podyard.scheduler.queries.explain.edits import reshaped
from podyard.scheduler.queries.explain.gang import gang_facts, gang_wait, quick_to_place
from podyard.scheduler.queries.explain.queue_position import reservation_facts, share_facts
from podyard.scheduler.search import estimates
from podyard.scheduler.state.cluster import Allocation, AllocationKind, Cluster
from podyard.scheduler.state.volumes.plan import VolumeGrant
from podyard.scheduler.values.explanation import Advice, Ahead, as_date
from podyard.scheduler.values.explanation import Explanation as Explanation
from podyard.scheduler.values.steps import Steps, to_the_end
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.text import counted

if TYPE_CHECKING:
    from podyard.scheduler.scheduler import Scheduler

_AHEAD_NAMED = 5


def explain(scheduler: "Scheduler", pod: Pod) -> Explanation:
    """For any pod, ours or not."""
    return to_the_end(explaining(scheduler, pod))


def explaining(scheduler: "Scheduler", pod: Pod) -> Steps[Explanation]:
    """Do the work of `explain` in steps."""
    cluster = scheduler.cluster

    def plainly(waiting: bool, reason: str, message: str, node: str = pod.node) -> Explanation:
        return Explanation(pod.namespace, pod.name, waiting, reason, message, node or None)

    if pod.finished:
        return plainly(False, "Finished", f"It has {pod.phase.lower()}.")
    if pod.terminating:
        return plainly(False, "Terminating", "It is being deleted.")
    if pod.node:
        return plainly(False, "Bound", f"It is bound to {pod.node}, and its phase is {pod.phase}.")
    if allocation := cluster.allocations.get(pod.uid):
        return plainly(True, "Reserved", _reserved(cluster, allocation), allocation.node)

    choice = registry.select_node(cluster, pod)
    ours = pod.uid in scheduler.pending
    # A pod is set aside for a cause that no rule knows of.
    alone = choice if isinstance(choice, Unschedulable) else scheduler.backed_off.get(pod.uid)
    gang = gang_wait(scheduler, pod)
    wait = gang or alone or Unschedulable("InLine", f"It would fit on {choice} now.")
    if not ours:
        whose = f"Its schedulerName is {pod.scheduler}, not {cluster.settings.scheduler_name}."
        wait = Unschedulable("OtherScheduler", f"{whose} {wait.message}")
    blocked = isinstance(choice, Unschedulable)
    facts = (*gang_facts(scheduler, pod), *(shortages(cluster, pod) if blocked else ()))
    if ours:
        facts += (*share_facts(scheduler, pod), *reservation_facts(scheduler, pod))
    ahead = _ahead_of(scheduler, pod)
    yield
    start = estimated_start(scheduler, pod) if blocked or gang else None
    changes = (yield from seeking_changes(cluster, pod)) if blocked else []
    return Explanation(
        pod.namespace,
        pod.name,
        True,
        wait.reason,
        wait.message,
        facts=facts,
        ahead=ahead,
        changes=_as_advice(changes),
        estimated_start=start,
    )


def _reserved(cluster: Cluster, allocation: Allocation) -> str:
    kept = f"Room is kept for it on {allocation.node}"
    if allocation.kind is AllocationKind.HOLD:
        return f"{kept} until kube-scheduler asks for it to be bound."
    if allocation.kind is AllocationKind.VOLUMES:
        names = sorted({step.claim for step in allocation.grants if isinstance(step, VolumeGrant)})
        return f"{kept} until its volume claims are bound: {', '.join(names)}."
    if leaving := [
        victim.full_name for victim in allocation.victims if victim.uid in cluster.bound
    ]:
        return f"{kept} until the pods that it preempts have left: {', '.join(leaving)}."
    if allocation.kind is AllocationKind.NOMINATION and allocation.pod.gang:
        return f"{kept} until the pods that its gang preempts have left."
    return f"{kept}, and it is next to be bound."


def advice(cluster: Cluster, pod: Pod) -> tuple[Advice, ...]:
    return _as_advice(smallest_changes(cluster, pod))


def _as_advice(changes: list[Change]) -> tuple[Advice, ...]:
    return tuple(Advice(change.text, change.node) for change in changes)


def shortages(cluster: Cluster, pod: Pod) -> tuple[str, ...]:
    """What it lacks on the nodes that pass the other rules, or on all nodes if none does."""
    table = cluster.table
    rows = np.flatnonzero(~registry.rejected_nodes(cluster, reshaped(pod, requests=())))
    scope = f" (of the {counted(len(rows), 'node')} that it may use)"
    if len(rows) in (0, len(table)):
        rows, scope = np.arange(len(table)), ""
    if not len(rows):
        return ()

    facts, scarce = [], []
    enough = np.ones(len(rows), dtype=np.bool_)
    for resource, amount in pod.shape.requests:
        free = resources.free(cluster, pod, resource)[rows]
        enough &= free >= amount
        if int(free.min()) < amount:
            scarce.append(in_words(resource, amount))
        if int(free.max()) >= amount:
            continue
        most, largest = int(free.max()), int(table.allocatable(resource)[rows].max())
        needs = f"needs {in_words(resource, amount)}"
        if not largest:
            facts.append(f"{needs}; no node has any {resource}{scope}")
            continue
        where = f", on {table.nodes[rows[free.argmax()]].name}" if most > 0 else ""
        fact = f"{needs}; the most free on one node is {_shown(resource, most)}{where}{scope}"
        if largest < amount:
            fact += f"; the largest node has {_shown(resource, largest)} in all"
        facts.append(fact)
    if not facts and not enough.any():
        facts.append(f"needs {' and '.join(scarce)}; no one node has all that free{scope}")
    return tuple(facts)


def _shown(resource: str, amount: int) -> str:
    return figure(resource, rounded_down(resource, amount))


def estimated_start(scheduler: "Scheduler", pod: Pod) -> str | None:
    """Return when a waiting pod could start, if time limits tell and it is quick to work out."""
    cluster, unit = scheduler.cluster, scheduler.unit_of(pod.uid)
    reserved = (
        cluster.reservation and pod.uid in cluster.reservation.pods
    )  # its start is known already
    if cluster.place_of(pod.uid) or not (reserved or quick_to_place(unit.pods if unit else [pod])):
        return None
    demand = estimates.demand_of(cluster, unit) if unit else estimates.copies_of(cluster, pod, 1)
    start = estimates.start_of(cluster, pod, demand) if demand else None
    return None if start is None else as_date(start)


def _ahead_of(scheduler: "Scheduler", pod: Pod) -> Ahead:
    unit = scheduler.unit_of(pod.uid)
    pods = (
        [other for ahead in scheduler.queue.ahead_of(unit) for other in ahead.pods] if unit else []
    )
    return Ahead(len(pods), tuple(other.full_name for other in pods[:_AHEAD_NAMED]))
