"""Applies the sharing settings to the pods that the scheduler holds, and again after a reload."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.model.workload import Workload
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.owners import Owners
from podyard.scheduler.state.past_use import PastUse
from podyard.scheduler.state.pod_groups import lacks_group
from podyard.scheduler.state.shares import Shares
from podyard.scheduler.state.time_limits import job_of
from podyard.settings.schema import Settings

_WORK_AT_ONCE, _WORK_TO_SET = 4000, 8  # a pod that only has to be recounted costs 1


class Sharing:
    """Bounds priorities as pods arrive, and takes the pods through a reload a few at a time."""

    def __init__(
        self,
        cluster: Cluster,
        pending: Mapping[str, Pod],
        owners: Owners,
        set_pod: Callable[[Pod], None],
    ) -> None:
        self.asked_priority: dict[str, int] = {}  # by UID, where `maxPriority` has lowered it
        self.stale: list[str] = []  # the UIDs of the pods that a reload has yet to reach
        self._cluster, self._pending, self._set_pod = cluster, pending, set_pod
        self._owners = owners
        self._copied: dict[str, Workload] = {}  # by UID
        self._unsettled: set[str] = set()  # the UIDs of pods found bound before their Job or group

    def admit(self, pod: Pod) -> Pod:
        """Return the pod with the share that it is charged to, and the priority that allows."""
        if pod.node and len(self._cluster.share_tree.covering(pod.namespace)) > 1:
            pod = self._with_first_share(pod)
        bounded = self._cluster.with_bounded_priority(pod)
        if bounded is not pod:
            self.asked_priority[pod.uid] = pod.priority
        return bounded

    def _with_first_share(self, pod: Pod) -> Pod:
        """Keep a bound pod's choice of share, or relabelling it would free room under a cap."""
        cluster, place = self._cluster, self._cluster.place_of(pod.uid)
        first = place[0].workload if place else self._copied.pop(pod.uid, None)
        if first and pod.uid not in self._unsettled:
            share, queue = first.share, first.queue
            if (share, queue) == (pod.workload.share, pod.workload.queue):
                return pod
            return replace(pod, workload=replace(pod.workload, share=share, queue=queue))
        lacks_job = pod.controller and pod.controller.kind == "Job" and not job_of(cluster, pod)
        if lacks_job or lacks_group(cluster.store, pod):
            self._unsettled.add(pod.uid)
        else:
            self._unsettled.discard(pod.uid)
        return pod

    def keep_share(self, pod: Pod) -> None:
        """Have a bound pod that another scheduler has derived keep its share when it is set."""
        if pod.node:
            self._copied[pod.uid] = pod.workload

    def forget(self, uid: str) -> None:
        """Forget a pod that has been deleted."""
        self.asked_priority.pop(uid, None)
        self._unsettled.discard(uid)

    def reload(self, settings: Settings) -> None:
        """Go by new settings from now on."""
        cluster = self._cluster
        cluster.reload(settings)
        cluster.index(PastUse).tilt_weights()
        self.stale = list({**cluster.bound, **cluster.allocations, **self._pending})

    def catch_up(self) -> None:
        """Bring some of the stale pods up to date."""
        cluster, work = self._cluster, 0
        shares = cluster.index(Shares)
        while self.stale and work < _WORK_AT_ONCE:
            uid, work = self.stale.pop(), work + 1
            shares.recount(uid)
            if pod := self._pending.get(uid) or cluster.bound.get(uid):
                if (asked := self.asked_priority.pop(uid, None)) is not None:
                    pod = replace(pod, priority=asked)
                elif pod.node and cluster.with_bounded_priority(pod) is pod:
                    continue
                self._set_pod(self._owners.observed(uid) or pod)
                work += _WORK_TO_SET
