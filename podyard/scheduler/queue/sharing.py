"""Applies the sharing settings to the pods that the scheduler holds, and again after a reload."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.owners import Owners
from podyard.scheduler.state.past_use import PastUse
from podyard.scheduler.state.shares import Shares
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

    def admit(self, pod: Pod) -> Pod:
        """Return the pod with the priority that its share allows."""
        bounded = self._cluster.with_bounded_priority(pod)
        if bounded is not pod:
            self.asked_priority[pod.uid] = pod.priority
        return bounded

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
