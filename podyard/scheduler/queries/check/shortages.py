"""Which pending pods could never fit, and whether that is certain enough to delete them.

An answer takes long to work out, so it is kept while the state that it rests on is unchanged.
"""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from podyard.model.namespace import Namespace
from podyard.model.pod import Pod
from podyard.scheduler.filters import unsupported
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queries.check import never
from podyard.scheduler.queries.check.empty_cluster import EmptyClusterView
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang, GangIndex
from podyard.scheduler.values.feasibility import NeverFits
from podyard.scheduler.values.question import Batch

_MAX_CLASSES = 20_000
_RETURN_SECONDS = 24 * 3600.0  # for which a node that has gone is expected back


class _WithRecentNodes(EmptyClusterView):
    """The empty cluster, with the nodes that have gone and are expected back."""


class _WithAllNodes(EmptyClusterView):
    """The empty cluster, with every node that has gone and is remembered."""


class _GangAnswer(NamedTuple):
    revision: Hashable
    never_fits: NeverFits | None
    unsupported: str | None  # why podyard cannot place one of its members at all


class Shortages:
    """Judges pending pods by the nodes that there are, and then by those that may come back."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._present = _Judge(cluster, EmptyClusterView)
        self._recent, self._ever = _Judge(cluster, _WithRecentNodes), _Judge(cluster, _WithAllNodes)
        self._missed_at: dict[Hashable, float] = {}  # when each node that has gone was first missed
        self._counted: Hashable = None  # the nodes as they were then
        self._recount_at = math.inf

    def verdict(self, pod: Pod) -> NeverFits | None:
        """Return why the pod, or the gang that it waits for, could never fit. None if it could."""
        found = self._present.of(pod)
        if not (found and self._any_node_has_gone()):
            return found
        if not self._recent.of(pod):
            return None
        if with_all := self._ever.of(pod):
            return NeverFits(found.message, found.certain and with_all.certain)
        return NeverFits(f"{found.message} The nodes that could hold it have gone.", certain=False)

    def _any_node_has_gone(self) -> bool:
        """Bring the views of the nodes that have gone up to date, and return whether any has."""
        cluster, now = self._cluster, self._cluster.now
        if self._counted is not cluster.table or now >= self._recount_at:
            remembered = (node for alike in cluster.departed.values() for node in alike.values())
            gone = {node.name: node for node in remembered if node.name not in cluster.nodes}
            keys = {name: (name, node.uid, node.version) for name, node in gone.items()}
            self._missed_at = {key: self._missed_at.get(key, now) for key in keys.values()}
            due = {name: self._missed_at[key] + _RETURN_SECONDS for name, key in keys.items()}
            recent = {name: node for name, node in gone.items() if now < due[name]}
            self._counted = cluster.table
            self._recount_at = min(map(due.__getitem__, recent), default=math.inf)
            if gone:
                cluster.index(_WithRecentNodes).add_nodes(recent)
                cluster.index(_WithAllNodes).add_nodes(gone)
        return bool(self._missed_at)


class _Judge:
    """Judges pods in one view of the empty cluster, and keeps the answers."""

    def __init__(self, cluster: Cluster, view: type[EmptyClusterView]) -> None:
        self._cluster, self._view = cluster, view
        self._revision: Hashable = None
        self._by_class: dict[Hashable, tuple[int, str | None]] = {}
        self._by_gang: WeakKeyDictionary[Gang, _GangAnswer] = WeakKeyDictionary()

    def of(self, pod: Pod) -> NeverFits | None:
        """Return why the pod, or the gang that it waits for, could never fit in this view."""
        cluster, empty = self._cluster, self._cluster.index(self._view)
        revision = cluster.table, empty.revision
        if revision != self._revision or len(self._by_class) >= _MAX_CLASSES:
            self._revision = revision
            self._by_class.clear()
            self._by_gang.clear()
        gang = cluster.index(GangIndex).of(pod) if pod.gang and cluster.nodes else None
        of_gang = self._of_gang(empty, gang) if gang and pod.uid in gang.waiting else None
        if why := self._of_pod(empty, pod):
            # Another scheduler, or a later release, may place what podyard does not support.
            spared = unsupported.pre_filter(cluster, pod) or (of_gang and of_gang.unsupported)
            return NeverFits(why, certain=not (spared or _may_get_devices([pod])))
        return of_gang.never_fits if of_gang else None

    def _of_pod(self, empty: EmptyClusterView, pod: Pod) -> str | None:
        store = self._cluster.store
        has_claims = pod.shape.volumes or pod.shape.devices
        revision = store.changes if has_claims else store.revision(Namespace)
        owner = pod.controller if pod.controller and pod.controller.kind == "DaemonSet" else None
        key = FILTERS.equivalence_key(self._cluster, pod), owner
        known = self._by_class.get(key)
        if known is None or known[0] != revision:
            known = self._by_class[key] = revision, never.never_fits(empty, pod)
        return known[1]

    def _of_gang(self, empty: EmptyClusterView, gang: Gang) -> _GangAnswer:
        cluster = self._cluster
        latest = next(reversed(gang.members.values()))  # a member that changes is entered anew
        members = len(gang.members), len(gang.present), latest.uid, latest.version
        revision = cluster.store.changes, gang.placeable_minimum, members
        known = self._by_gang.get(gang)
        if known is None or known.revision != revision:
            member = _unsupported_member(cluster, gang)
            found = _gang_never_fits(empty, gang)
            if found and member:
                found = NeverFits(member, certain=False)
            known = self._by_gang[gang] = _GangAnswer(revision, found, member)
        return known


def _may_get_devices(pods: Iterable[Pod]) -> bool:
    """Return whether any needs a ResourceSlice, which goes whenever its driver restarts."""
    return any(pod.shape.devices for pod in pods)


def _unsupported_member(cluster: Cluster, gang: Gang) -> str | None:
    for pod in gang.waiting.values():
        if unschedulable := unsupported.pre_filter(cluster, pod):
            return f"Its gang's member {pod.name} cannot be placed. {unschedulable.message}"
    return None


def _gang_never_fits(empty: EmptyClusterView, gang: Gang) -> NeverFits | None:
    """Return why the gang could never fit. None while it lacks members, as those may be smaller."""
    minimum = gang.placeable_minimum
    waiting = [Batch(pod) for uid, pod in gang.waiting.items() if uid not in gang.present]
    if not isinstance(minimum, int) or len(waiting) < (need := gang.missing(minimum)):
        return None
    if any(each.pod.scheduler != empty.live.settings.scheduler_name for each in waiting):
        return None
    if why := never.never_together(empty, waiting, need, gang):
        return NeverFits(why, certain=not _may_get_devices(gang.waiting.values()))
    why = never.never_by_own_constraints(empty, waiting, need, waiting)
    return NeverFits(why, certain=False) if why else None
