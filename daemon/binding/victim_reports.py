"""Tells operators and victims' owners of evictions."""

from collections.abc import Iterable

from prometheus_client import Counter

from podyard.daemon.core.context import DaemonContext
from podyard.logs import Log
from podyard.model.pod import Pod

log = Log(__name__)

PREEMPTED = Counter("podyard_preempted_pods", "Pods deleted to make room for a higher priority.")
RECLAIMED = Counter("podyard_reclaimed_pods", "Pods deleted to give a share its guarantee.")
MOVED = Counter("podyard_moved_pods", "Pods deleted to be made again on another node.")


def report(context: DaemonContext, victim: Pod, pod: Pod, node: str) -> None:
    """Count and log an eviction for this pod, and record an event on the victim."""
    # The events name the pod by UID: the victim's owner may have no right to its name.
    if move := context.scheduler.view.move_of(victim, pod):
        MOVED.inc()
        log.info("moved", pod=victim.full_name, by=pod.full_name, node=victim.node, to=move.to)
        message = f"Moved off {victim.node} for pod {pod.uid}. Room is kept on {move.to}."
        context.record_event(victim, "Normal", "Moved", message)
        return
    reclaimed = _is_reclaimed(victim, pod)
    (RECLAIMED if reclaimed else PREEMPTED).inc()
    log.info("preempted", pod=victim.full_name, by=pod.full_name, node=node)
    message = f"Preempted by pod {pod.uid} on node {victim.node or node}"
    message += ", to reclaim borrowed room" if reclaimed else ""
    context.record_event(victim, "Normal", "Preempted", message)


def _is_reclaimed(victim: Pod, preemptor: Pod) -> bool:
    """Return whether it takes a guarantee, and not just a priority, to evict the pod."""
    return victim.priority >= preemptor.priority


def cause(preemptor: Pod, victims: Iterable[Pod], namespace: str) -> str:
    """Say to a victim's owner who took the room."""
    who = _as_known_in(namespace, preemptor)
    if any(each.namespace == namespace and _is_reclaimed(each, preemptor) for each in victims):
        return f"Reclaimed by {who}, which stays within its guarantee. This room was borrowed."
    return f"Preempted by {who}, which has the higher priority {preemptor.priority}."


def cause_of_move(waiting: Pod, namespace: str) -> str:
    """Say to a moved pod's owner for whom it made room."""
    return f"Moved to make room for {_as_known_in(namespace, waiting)}."


def _as_known_in(namespace: str, pod: Pod) -> str:
    """Name the pod's job, unless it is in another namespace, whose names are not theirs."""
    if pod.namespace != namespace:
        return f"pod {pod.uid} of another namespace"
    return f"{pod.workload.kind} {pod.workload.name}"
