"""What a pod, some copies of it or a gang needs at one time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Flags
from podyard.scheduler.filters.registry import EXCEPT_RESOURCES, FILTERS
from podyard.scheduler.filters.usable_nodes import AT_ANY_TIME, large_enough
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex, role_of
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.profile import FAR
from podyard.scheduler.state.time_limits import stated_end
from podyard.scheduler.state.topology.levels import NOTHING_ASKED, Level, Request
from podyard.scheduler.values.unschedulable import Unschedulable

_FOR_MEMBERS = EXCEPT_RESOURCES.lacking(Flags.LIFTED_BY_PEERS)


class Part(NamedTuple):
    """Equivalent pods, and the nodes that they could use once others had ended."""

    pod: Pod
    copies: int
    nodes: Mask
    one_to_a_node: Mask | None = None  # the nodes that would take only one of them
    level: Level = ()  # its role must stay in one domain of this


class Demand(NamedTuple):
    """Pods of which `need` must start together. It holds for one node table."""

    pods: Sequence[Pod]
    need: int
    parts: Sequence[Part]  # in the order in which to place them
    # Whether resources and the parts' nodes settle where it fits, so that no filter need be asked.
    is_plain: bool
    topology: Request = NOTHING_ASKED
    members: Sequence[str] = ()  # the UIDs of its gang's pods that run, and so wait for these

    @property
    def resources(self) -> list[str]:
        """Return the names of the resources that any of the pods asks for."""
        return sorted({name for part in self.parts for name, _ in part.pod.shape.requests})

    def end(self, cluster: Cluster, start: float) -> float:
        """Return when the last of the pods would end, if they began at `start`."""
        return max([stated_end(cluster, part.pod, start) for part in self.parts])

    def is_over_by(self, cluster: Cluster, start: float) -> bool:
        """Return whether its Job's deadline will have passed at this start, if that is known."""
        return start < FAR and self.end(cluster, start) <= start


def lacks_nodes(cluster: Cluster, unit: Unit) -> bool:
    """Return whether the unit waits for nothing but room, and has none so far."""
    pods = unit.pods
    if any(pod.node or pod.uid in cluster.allocations for pod in pods):
        return False
    if FILTERS.pre_filter(cluster, pods[0]):
        return False
    if not unit.gang:
        return True
    gang = cluster.index(GangIndex).gangs[unit.gang]
    return not (
        unit.impediment
        or len(pods) < unit.need
        or isinstance(gang.placeable_minimum, Unschedulable)
        or (gang.degraded and not gang.expired)
        or gang.keeps_room
        or _is_over_cap(cluster, unit)
    )


def _is_over_cap(cluster: Cluster, unit: Unit) -> bool:
    if not cluster.share_tree.has_caps and all(pod.workload.preemptible for pod in unit.pods):
        return False  # which spares a large gang the sorting into classes
    classes = bounds.classes_of(cluster, unit.pods)
    return bounds.over_cap(cluster, classes, unit.need, AT_ANY_TIME) is not None


def demand_of(cluster: Cluster, unit: Unit) -> Demand | None:
    """Return the unit's demand, or None if it has capacity already or waits for something else."""
    if not lacks_nodes(cluster, unit):
        return None
    if not unit.gang:
        return copies_of(cluster, unit.pods[0], 1)
    gangs = cluster.index(GangIndex)
    gang, topology = gangs.gangs[unit.gang], gangs.request_of(unit.pods[0])
    classes = bounds.classes_of(cluster, unit.pods)
    classes = [each for each in classes if not FILTERS.pre_filter(cluster, each[0])]
    if sum(map(len, classes)) < unit.need:
        return None
    found = [_part(cluster, each[0], len(each)) for each in classes]
    parts = sorted((part for part, _ in found), key=lambda part: _size(cluster, part.pod))
    if unit.need == len(unit.pods):  # when some may be left out, the smallest are likeliest to fit
        parts.reverse()
    parts = [part._replace(level=gang.request(role_of(part.pod)).required) for part in parts]
    parts.sort(key=lambda part: not part.level)  # those have the least choice
    is_plain = len(found) == 1 and found[0][1] and not entangled(parts[0].pod)
    is_plain &= not (topology.required or gang.spec.roles or gang.spec.has_later_members)
    return Demand(unit.pods, unit.need, parts, is_plain, topology, list(gang.present))


def copies_of(cluster: Cluster, pod: Pod, copies: int) -> Demand:
    """Return the demand of so many copies of the pod."""
    part, is_plain = _part(cluster, pod, copies)
    return Demand([pod] * copies, copies, [part], is_plain and (copies == 1 or not entangled(pod)))


def _part(cluster: Cluster, pod: Pod, copies: int) -> tuple[Part, bool]:
    """Return the part, and whether no pod keeps it off a node by more than taking resources."""
    nodes, is_plain, has_peers = large_enough(cluster, pod), True, bool(pod.gang) or copies > 1
    filters = _FOR_MEMBERS if has_peers else EXCEPT_RESOURCES
    for rejection in filters.rejections(cluster, pod, AT_ANY_TIME):
        if rejection.blocker is None:
            nodes &= ~rejection.nodes
        elif rejection.nodes.any():
            is_plain = False
    alone = bounds.one_to_a_node(cluster, pod) if copies > 1 and entangled(pod) else None
    return Part(pod, copies, nodes, alone), is_plain


def _size(cluster: Cluster, pod: Pod) -> float:
    """Return the largest part of the largest node that the pod takes."""
    table = cluster.table
    largest = (int(np.max(table.allocatable(name), initial=1)) for name, _ in pod.shape.requests)
    pairs = zip(pod.shape.requests, largest, strict=True)
    return max(min(amount, most) / most for (_, amount), most in pairs)
