"""Which pending pods could never fit. An answer is dear, so it is kept while its grounds stand."""

from collections.abc import Hashable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from podyard.model.device_class import DeviceClass
from podyard.model.namespace import Namespace
from podyard.model.pod import Pod
from podyard.scheduler.filters import unsupported
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queries.check.empty_cluster import EmptyClusterView
from podyard.scheduler.queries.check.never import never_fits, never_together
from podyard.scheduler.state.cluster import Cluster, counts_alike
from podyard.scheduler.state.gangs import Gang, GangIndex
from podyard.scheduler.values.feasibility import NeverFits
from podyard.scheduler.values.question import Batch

_MAX_ALIKE = 1024
_MAX_PODS = 100_000


class _Answer(NamedTuple):
    pod: Pod
    grounds: Hashable
    shortage: str | None


class Shortages:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_uid: dict[str, _Answer] = {}
        self._by_likeness: dict[Hashable, _Answer] = {}
        self._by_gang: WeakKeyDictionary[Gang, tuple[Hashable, str | None]] = WeakKeyDictionary()

    def verdict(self, pod: Pod) -> NeverFits | None:
        """Return why the pod, or the gang that it waits for, could never fit."""
        why = self.of(pod)
        # Another scheduler, or a later release, may place a pod that we do not support.
        return NeverFits(why, not unsupported.pre_filter(self._cluster, pod)) if why else None

    def of(self, pod: Pod) -> str | None:
        """Return why the pod, or the gang that it waits for, could never fit. None if it could."""
        return self._of_pod(pod) or (self._of_gang(pod) if pod.gang else None)

    def _of_gang(self, pod: Pod) -> str | None:
        cluster = self._cluster
        gang = cluster.index(GangIndex).of(pod)
        if not (gang and pod.uid in gang.waiting and cluster.nodes):
            return None
        minimum, emptied = gang.terms, cluster.index(EmptyClusterView).revision
        latest = next(reversed(gang.members.values()))  # a member that changes is entered anew
        members = len(gang.members), len(gang.present), latest.uid, latest.version
        grounds = cluster.table, emptied, cluster.store.changes, minimum, members
        known = self._by_gang.get(gang)
        if known is None or known[0] != grounds:
            known = self._by_gang[gang] = grounds, _gang_never_fits(cluster, gang)
        return known[1]

    def _of_pod(self, pod: Pod) -> str | None:
        grounds, known = self._grounds(pod), self._by_uid.get(pod.uid)
        if (
            known
            and known.grounds == grounds
            and (known.pod is pod or counts_alike(known.pod, pod))
        ):
            return known.shortage
        owner = pod.controller if pod.controller and pod.controller.kind == "DaemonSet" else None
        equivalence_key = FILTERS.equivalence_key(self._cluster, pod), owner
        alike = self._by_likeness.get(equivalence_key)
        if alike is None or alike.grounds != grounds:
            if len(self._by_likeness) >= _MAX_ALIKE:
                self._by_likeness.clear()
            alike = _Answer(pod, grounds, never_fits(self._cluster, pod))
            self._by_likeness[equivalence_key] = alike
        if len(self._by_uid) >= _MAX_PODS:
            self._by_uid.clear()
        self._by_uid[pod.uid] = _Answer(pod, grounds, alike.shortage)
        return alike.shortage

    def forget(self, uid: str) -> None:
        if self._by_uid.pop(uid, None) and not self._by_uid:
            self._by_likeness.clear()

    def _grounds(self, pod: Pod) -> Hashable:
        cluster, store = self._cluster, self._cluster.store
        objects = store.changes if pod.shape.volumes else store.revision(Namespace, DeviceClass)
        return cluster.table, cluster.index(EmptyClusterView).revision, objects


def _gang_never_fits(cluster: Cluster, gang: Gang) -> str | None:
    """Return None too while members are missing, since those to come may be smaller."""
    minimum = gang.terms
    waiting = [pod for uid, pod in gang.waiting.items() if uid not in gang.present]
    if not isinstance(minimum, int) or len(waiting) < (need := gang.missing(minimum)):
        return None
    if any(pod.scheduler != cluster.settings.scheduler_name for pod in waiting):
        return None
    return never_together(cluster, [Batch(pod) for pod in waiting], need, gang)
