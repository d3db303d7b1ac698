"""Why a pod waits, worked out from the scheduler's present state, which it leaves unchanged."""

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import resources
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queries import devices
from podyard.scheduler.queries.explain.blockers import blockers
from podyard.scheduler.queries.explain.changes import smallest_changes
from podyard.scheduler.queries.explain.demand import Start, start_of
from podyard.scheduler.queries.explain.edits import plain_requests, reshaped
from podyard.scheduler.queries.explain.gang import gang_facts, why_gang_waits
from podyard.scheduler.queries.explain.job_changes import changes_of_job
from podyard.scheduler.queries.explain.moves import move_facts
from podyard.scheduler.queries.explain.reservations import reservation_facts
from podyard.scheduler.queries.explain.scarcity import scarcest, usable_nodes
from podyard.scheduler.queries.explain.share import share_facts
from podyard.scheduler.queries.time_facts import limit_facts, maintenance_facts
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.search import estimates
from podyard.scheduler.search.demand import copies_of
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.moves import Moves
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.allocation import Allocation, AllocationKind
from podyard.scheduler.values.amounts import figure, in_words, rounded_down
from podyard.scheduler.values.explanation import Advice, Ahead, Explanation, as_date
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.text import counted, some

_AHEAD_NAMED = 5
_UNITS_PER_STEP = 500


def explain(backlog: Backlog, pod: Pod) -> Steps[Explanation]:
    """Explain any pod, ours or not, in steps between which the cluster may change."""
    cluster, found = backlog.cluster, explain_without_advice(backlog, pod)
    if not found.waiting or found.node:
        return found
    yield
    ahead = yield from _ahead_of(backlog, pod)
    start = start_of(backlog, pod)
    if start.has_gang:
        changes = () if found.reason == "InLine" else (yield from _gang_advice(cluster, start))
    elif blocked := isinstance(select_node(cluster, pod), Unschedulable):
        changes = yield from advice(cluster, pod)
    else:
        changes = ()
    when = estimated_start(backlog, pod) if start.has_gang or blocked else None
    if pod.uid not in backlog.pending and not start.has_gang and blocked:
        when = yield from _start_if_ours(cluster, pod)
    facts = found.facts + (yield from move_facts(backlog, pod))
    return replace(found, facts=facts, ahead=ahead, changes=changes, estimated_start=when)


def explain_without_advice(backlog: Backlog, pod: Pod) -> Explanation:
    """Return the reason, the message and the facts of any pod's explanation."""
    cluster = backlog.cluster

    def plainly(waiting: bool, reason: str, message: str, node: str = pod.node) -> Explanation:
        return Explanation(pod.namespace, pod.name, waiting, reason, message, node or None)

    if pod.finished:
        return plainly(False, "Finished", f"It has {pod.phase.lower()}.")
    if pod.terminating:
        return plainly(False, "Terminating", "It is being deleted.")
    if pod.node:
        return plainly(False, "Bound", f"It is bound to {pod.node}, and its phase is {pod.phase}.")
    if allocation := cluster.allocations.get(pod.uid):
        return plainly(True, "Reserved", _allocated(cluster, allocation), allocation.node)

    choice = select_node(cluster, pod)
    ours = pod.uid in backlog.pending
    # A pod is backed off for a cause that no filter knows of.
    alone = choice if isinstance(choice, Unschedulable) else backlog.backed_off.get(pod.uid)
    gang = why_gang_waits(backlog, pod)
    why = gang or alone or Unschedulable("InLine", f"It would fit on {choice} now.")
    if not ours:
        whose = f"Its schedulerName is {pod.scheduler}, not {cluster.settings.scheduler_name}."
        why = Unschedulable("OtherScheduler", f"{whose} {why.message}")
    blocked = isinstance(choice, Unschedulable)
    facts = (*gang_facts(backlog, pod), *(shortages(cluster, pod) if blocked else ()))
    if ours:
        facts += (*share_facts(backlog, pod), *reservation_facts(backlog, pod))
        facts += (*limit_facts(cluster, pod), *maintenance_facts(cluster, pod))
    return Explanation(pod.namespace, pod.name, True, why.reason, why.message, facts=facts)


def _allocated(cluster: Cluster, allocation: Allocation) -> str:
    kept = f"Room is kept for it on {allocation.node}"
    if allocation.kind is AllocationKind.EXTENDER_OFFER:
        return f"{kept} until kube-scheduler asks for it to be bound."
    if allocation.awaits_volumes:
        names = sorted({grant.claim for grant in allocation.volume_grants})
        return f"{kept} until its volume claims are bound: {', '.join(names)}."
    if allocation.awaits_gang and (names := sorted(g.claim for g in allocation.device_grants)):
        whose = ", and its gang's," if allocation.pod.gang else ""
        return f"{kept} until its devices{whose} are ready: ResourceClaim {', '.join(names)}."
    if cluster.nomination(allocation.pod.uid) and cluster.index(Moves).make_way_for(allocation.pod):
        return f"{kept} until the pods that are moved for it have left."
    if terminating := [
        victim.full_name for victim in allocation.victims if victim.uid in cluster.bound
    ]:
        return f"{kept} until the pods that it preempts have left: {', '.join(terminating)}."
    if allocation.kind is AllocationKind.NOMINATION and allocation.pod.gang:
        return f"{kept} until the pods that its gang preempts have left."
    return f"{kept}, and it is next to be bound."


def advice(cluster: Cluster, pod: Pod) -> Steps[tuple[Advice, ...]]:
    """Find the smallest changes that would let the pod start."""
    changes = yield from smallest_changes(cluster, pod)
    return tuple(Advice(change.text, change.node) for change in changes)


def _gang_advice(cluster: Cluster, start: Start) -> Steps[tuple[Advice, ...]]:
    """Find the changes that would let the whole gang start."""
    if start.impeded:
        return ()
    changes = [*(yield from changes_of_job(cluster, start))]
    usable = usable_nodes(cluster, start)
    if jobs := (yield from blockers(cluster, start, usable, scarcest(cluster, start, usable)[0])):
        names = some([each.job for each in jobs], _AHEAD_NAMED)
        changes.append(f"wait for {counted(len(jobs), 'job')} to end ({names})")
    return tuple(Advice(change, None) for change in changes)


def shortages(cluster: Cluster, pod: Pod) -> tuple[str, ...]:
    """Say what the pod lacks on the nodes that pass the other filters, or on all if none does."""
    table = cluster.table
    weightless = reshaped(pod, requests=(), devices=None)
    rows = np.flatnonzero(~FILTERS.rejected_nodes(cluster, weightless, Scope(reservations=False)))
    among = f" (of the {counted(len(rows), 'node')} that it may use)"
    if len(rows) in (0, len(table)):
        rows, among = np.arange(len(table)), ""
    if not len(rows):
        return ()

    facts = [fact + among for fact in devices.shortages(cluster, pod, rows)]
    scarce = []
    enough = np.ones(len(rows), dtype=np.bool_)
    # Devices that are short have been described by what their claims ask.
    for resource, amount in plain_requests(pod) if facts else pod.shape.requests:
        free = resources.free(cluster, pod, resource)[rows]
        enough &= free >= amount
        if int(free.min()) < amount:
            scarce.append(in_words(resource, amount))
        if int(free.max()) >= amount:
            continue
        most, largest = int(free.max()), int(table.allocatable(resource)[rows].max())
        needs = f"needs {in_words(resource, amount)}"
        if not largest:
            facts.append(f"{needs}; no node has any {resource}{among}")
            continue
        where = f", on {table.nodes[rows[free.argmax()]].name}" if most > 0 else ""
        fact = f"{needs}; the most free on one node is {_shown(resource, most)}{where}{among}"
        if largest < amount:
            fact += f"; the largest node has {_shown(resource, largest)} in all"
        facts.append(fact)
    if not facts and not enough.any():
        facts.append(f"needs {' and '.join(scarce)}; no one node has all that free{among}")
    return tuple(facts)


def _shown(resource: str, amount: int) -> str:
    return figure(resource, rounded_down(resource, amount))


def estimated_start(backlog: Backlog, pod: Pod) -> str | None:
    """Return when a waiting pod should start, by the latest forecast or its reservation."""
    cluster = backlog.cluster
    start = cluster.forecast.starts.get(pod.uid)
    if start is None and (reservation := cluster.reservations.of(pod.uid)):
        start = reservation.start
    return None if start is None or cluster.entry(pod.uid) else as_date(max(start, cluster.now))


def _start_if_ours(cluster: Cluster, pod: Pod) -> Steps[str | None]:
    start = yield from estimates.start_of(cluster, copies_of(cluster, pod, 1))
    return None if start is None else as_date(start)


def _ahead_of(backlog: Backlog, pod: Pod) -> Steps[Ahead]:
    unit, pods = backlog.unit_of(pod.uid), list[Pod]()
    for number, ahead in enumerate(backlog.queue.in_order() if unit else (), 1):
        if unit and ahead.key == unit.key:
            break
        pods += (other for other in ahead.pods if not other.workload.hold)
        if not number % _UNITS_PER_STEP:
            yield
    return Ahead(len(pods), tuple(other.full_name for other in pods[:_AHEAD_NAMED]))
