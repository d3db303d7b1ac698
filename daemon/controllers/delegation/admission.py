"""Capacity for submitted Jobs whose pods are not placed yet, so that a burst does not share it."""

import asyncio
from dataclasses import dataclass, field

from podyard.daemon.core.context import DaemonContext
from podyard.manifests.pods import PodRequest
from podyard.model.pod import Pod
from podyard.workers.tasks.delegate import capacity


@dataclass
class _Admitted:
    expiry: asyncio.TimerHandle
    allocations: list[str]  # the UIDs of made-up pods
    seen: set[str] = field(default_factory=set)  # those of its real ones


class JobAdmission:
    """Allocates nodes to made-up pods, and releases one as each real pod comes."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._scheduler = context, context.scheduler
        self._jobs: dict[str, _Admitted] = {}  # by namespace and name
        self._unallocated: dict[str, Pod] = {}  # these count only against other admissions
        context.pods.subscribe(self._pod_changed, self._pod_changed)

    def admit(self, job: str, needs: PodRequest) -> bool:
        """Return whether the Job fits now, and if so keep capacity until its pods should come."""
        if job in self._jobs:
            return True
        scheduler = self._scheduler
        unplaced = [p for uid, p in self._unallocated.items() if not scheduler.view.place_of(uid)]
        places = capacity.places_for(scheduler.view, job, needs, after=unplaced)
        for pod, node in places or ():
            if self._context.fenced:
                scheduler.admit(pod, node)
            else:  # a takeover looks for pods that fit the free capacity, so none may be hidden
                self._unallocated[pod.uid] = pod
        if places:
            expiry = asyncio.get_running_loop().call_later(
                capacity.ARRIVAL_SECONDS, self.release, job
            )
            self._jobs[job] = _Admitted(expiry, [pod.uid for pod, _ in places])
        return places is not None

    def release(self, job: str) -> None:
        """Give back all that is kept for the Job."""
        if admitted := self._jobs.pop(job, None):
            admitted.expiry.cancel()
            for uid in admitted.seen:
                self._unallocated.pop(uid, None)
            for uid in admitted.allocations:
                self._give_back(uid)

    def release_all(self) -> None:
        """Give back all that is kept for any Job."""
        for job in list(self._jobs):
            self.release(job)

    def _pod_changed(self, pod: Pod) -> None:
        """Release an allocation once its real pod is pending with us, or is bound by another."""
        if not self._jobs:
            return
        admitted = pod.controller and self._jobs.get(f"{pod.namespace}/{pod.controller.name}")
        is_pending = pod.uid in self._scheduler.view.pending
        if not is_pending:
            self._unallocated.pop(pod.uid, None)
        if not admitted or not admitted.allocations or pod.uid in admitted.seen:
            return
        if is_pending:
            self._unallocated[pod.uid] = pod
        elif pod.needs_node:
            return
        admitted.seen.add(pod.uid)
        self._give_back(admitted.allocations.pop())

    def _give_back(self, uid: str) -> None:
        self._unallocated.pop(uid, None)
        self._scheduler.release(uid)
