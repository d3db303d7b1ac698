"""Whether moving running pods would let a waiting one start, and what stands in the way of that."""

from podyard.model.duration import spell
from podyard.model.pod import Pod
from podyard.model.workload import MOVABLE
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.parked import waits_since
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.demand import lacks_nodes
from podyard.scheduler.search.moves.plan import is_enough_free, plan, why_barred
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.moves import Moves
from podyard.scheduler.values.steps import Steps
from podyard.text import counted, some


def move_facts(backlog: Backlog, pod: Pod) -> Steps[tuple[str, ...]]:
    """Say which moves would start the pod or its gang. No pod is named, as it may be another's."""
    cluster, unit = backlog.cluster, backlog.unit_of(pod.uid)
    if not (unit and backlog.why_waiting(pod.uid) and lacks_nodes(cluster, unit)):
        return ()
    if not is_enough_free(cluster, unit):
        return ()
    found = (yield from plan(backlog, unit)) if cluster.index(Moves).marked_on else None
    found = found or (yield from plan(backlog, unit, unmarked_too=True))
    if not (found and found.moves):
        return ()
    pods = [each for each, _ in found.moves]
    nodes = some(sorted({each.node for each in pods}))
    fact = f"would start if {counted(len(pods), 'pod')} moved from {nodes} to room elsewhere"
    if unmarked := sum(not each.workload.movable for each in pods):
        which = (
            "it" if len(pods) == 1 else "them" if unmarked == len(pods) else f"{unmarked} of them"
        )
        return (f"{fact}, but {MOVABLE} is not set on {which}",)
    return (f"{fact}; {_when(cluster, unit, len(pods))}",)


def _when(cluster: Cluster, unit: Unit, count: int) -> str:
    settings = cluster.settings.defragmentation
    if why := why_barred(cluster, unit):
        return f"none is moved, because {why}"
    if cluster.index(Moves).allowed_at(count) > cluster.now:
        return f"that waits for the limit of {counted(settings.moves_per_hour, 'move')} an hour"
    if waits_since(unit) + settings.after > cluster.now:
        return f"podyard does that once it has waited for {spell(settings.after)}"
    return "podyard does that in its turn"
