"""Room for submitted Jobs whose pods are not placed yet, so that a burst does not share it."""

import asyncio
from dataclasses import dataclass, field

from podyard.daemon.core.context import DaemonContext
from podyard.manifests.pods import Asked
from podyard.model.pod import Pod
from podyard.workers.tasks.delegate import capacity


@dataclass
class _Admitted:
    expiry: asyncio.TimerHandle
    allocations: list[str]  # the UIDs of made-up pods
    seen: set[str] = field(default_factory=set)  # those of its real ones


class Admission:
    def __init__(self, context: DaemonContext) -> None:
        self._context, self._cluster = context, context.scheduler.cluster
        self._jobs: dict[str, _Admitted] = {}  # by namespace and name
        self._unclaimed: dict[str, Pod] = {}  # these count only against other admissions
        context.pods.subscribe(self._pod_changed, self._pod_changed)

    def admit(self, job: str, needs: Asked) -> bool:
        """Whether it fits now. If so the room is its own, until its pods come or fail to."""
        if job in self._jobs:
            return True
        cluster = self._cluster
        with cluster.trial():
            unplaced = [pod for uid, pod in self._unclaimed.items() if not cluster.place_of(uid)]
            for pod in unplaced:
                capacity.allocate_one(cluster, pod)
            allocations = capacity.allocate(cluster, job, needs)
            for pod in unplaced:
                cluster.remove(pod.uid)
            if allocations and not self._context.fenced:
                # A takeover looks for pods that fit the free room, so none may be hidden from it.
                for uid in allocations:
                    self._unclaimed[uid] = cluster.allocations[uid].pod
                    cluster.remove(uid)
        if allocations:
            expiry = asyncio.get_running_loop().call_later(
                capacity.ARRIVAL_SECONDS, self.release, job
            )
            self._jobs[job] = _Admitted(expiry, allocations)
        return allocations is not None

    def release(self, job: str) -> None:
        if admitted := self._jobs.pop(job, None):
            admitted.expiry.cancel()
            for uid in admitted.seen:
                self._unclaimed.pop(uid, None)
            for uid in admitted.allocations:
                self._give_back(uid)

    def release_all(self) -> None:
        for job in list(self._jobs):
            self.release(job)

    def _pod_changed(self, pod: Pod) -> None:
        """Another scheduler's pod keeps its claim until it is bound. It would block one of ours."""
        if not self._jobs:
            return
        admitted = pod.controller and self._jobs.get(f"{pod.namespace}/{pod.controller.name}")
        in_line = pod.uid in self._context.scheduler.pending
        if not in_line:
            self._unclaimed.pop(pod.uid, None)
        if not admitted or not admitted.allocations or pod.uid in admitted.seen:
            return
        if in_line:
            self._unclaimed[pod.uid] = pod
        elif pod.needs_node:
            return
        admitted.seen.add(pod.uid)
        self._give_back(admitted.allocations.pop())

    def _give_back(self, uid: str) -> None:
        self._unclaimed.pop(uid, None)
        self._context.scheduler.remove(uid)
        self._context.changed.set()
