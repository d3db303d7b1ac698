"""The action that places a unit in capacity that is free."""

from podyard.scheduler.filters import registry
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.gangs import placement, reasons
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.values.decision import Decision
from podyard.scheduler.values.unschedulable import Unschedulable


def attempt(backlog: Backlog, unit: Unit) -> Decision | Unschedulable:
    """Allocate nodes to as many of the unit's pods as it needs, or return why it does not fit."""
    if unit.gang:
        return _attempt_gang(backlog, unit)
    cluster, pod = backlog.cluster, unit.pods[0]
    node = select_node(cluster, pod)  # one pod takes one step, so it needs no transaction
    return node if isinstance(node, Unschedulable) else [registry.allocate(cluster, pod, node)]


def _attempt_gang(backlog: Backlog, unit: Unit) -> Decision | Unschedulable:
    cluster, gang = backlog.cluster, backlog.gangs.of(unit)
    gang.nomination_order = {}
    if unit.impediment:
        return unit.impediment
    found = placement.take(cluster, unit.pods, unit.need)
    if found.wait is None:
        return [cluster.allocations[pod.uid] for pod, _ in found.places]
    minimum = gang.terms
    assert isinstance(minimum, int), "a gang with no minimum has an impediment"
    return reasons.no_room(gang, minimum, unit.need, found, found.wait)
