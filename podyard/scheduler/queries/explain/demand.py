"""The pods that must be placed at once for a job to start, and whether they would be."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from podyard.model.pod import Pod
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queries.explain.gang import quick_to_place
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.search.copies import entangled, fitting
from podyard.scheduler.search.gangs import bounds, later_members, placement
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope


class Start(NamedTuple):
    """A gang's waiting members and how many of them it needs, or one pod that waits alone."""

    pods: Sequence[Pod]
    need: int
    has_gang: bool = False
    impeded: bool = False  # no node could help it, or it would take too long to find out

    @property
    def alike(self) -> bool:
        """Return whether all the pods ask for the same, and have one role."""
        return len({(pod.shape, pod.gang and pod.gang.role) for pod in self.pods}) == 1

    def fits(
        self, cluster: Cluster, scope: Scope = DEFAULT_SCOPE, gone: Iterable[str] = ()
    ) -> bool:
        """Return whether it would be placed if those pods had gone, and False if that is slow."""
        pods, first = self.pods, self.pods[0]
        if self.impeded or len(pods) < self.need:
            return False
        with cluster.begin() as tx:
            tx.remove(*gone)
            if not self.has_gang:
                rejected = FILTERS.rejected_nodes(cluster, first, scope)
                return not (FILTERS.pre_filter(cluster, first, scope) or rejected.all())
            if quick_to_place(pods):
                return placement.find(cluster, pods, self.need, scope).obstacle is None
            if entangled(first) or later_members.starting(cluster, first):
                return False
            if cluster.index(GangIndex).request_of(first).required:
                return False
            classes = bounds.classes_of(cluster, pods, scope)
            classes, kept_back = placement.pre_filtered(cluster, classes, self.need, scope)
            if kept_back or len(classes) > 1 or bounds.over_cap(cluster, classes, self.need):
                return False
            return fitting(cluster, first, self.need, scope=scope) == self.need


def start_of(backlog: Backlog, pod: Pod) -> Start:
    """Return what has to be placed together with a waiting pod."""
    unit = backlog.unit_of(pod.uid)
    if unit and unit.gang:
        is_slow = not quick_to_place(unit.pods) and any(map(entangled, unit.pods))
        return Start(unit.pods, unit.need, True, is_slow or unit.impediment is not None)
    # A member that is gated or backs off is in no unit, and its gang would not start with it alone.
    gang = backlog.gangs.of_pod.get(pod.uid)
    minimum = gang.placeable_minimum if gang else 0
    lacks = gang is not None and not (isinstance(minimum, int) and gang.missing(minimum) == 0)
    return Start([pod], 1, impeded=lacks or pod.uid in backlog.backed_off)
