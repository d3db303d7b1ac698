"""Getting to know the pods and nodes that kube-scheduler names. Its watch may be ahead of ours.

An extender pod waits in our scheduling queue like a pod of our own. So when there is capacity for
one that we rejected, the scheduler finds it, in its turn.
"""

import asyncio
from collections.abc import Iterable

from podyard.daemon.core.context import DaemonContext
from podyard.kube.pods import WAKE_ANNOTATION
from podyard.model.pod import Pod

SIGNATURE = "podyard: "  # begins each rejection
PAUSED, NOT_READY = "paused until `podyard resume`", "not ready; see /readyz"

_MAX_LOOKUPS = 32  # for one call


class Reception:
    """Looks up unknown objects, and enrolls kube-scheduler's pods as extender pods."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._view = context, context.scheduler.view

    async def find_pod(self, namespace: str, name: str, uid: str) -> Pod | None:
        """Return the pod with both that name and that UID, if there is one. Raises ApiError."""
        pods = self._context.pods
        if uid not in pods.items:
            await pods.look_up(name, namespace)
        pod = pods.items.get(uid)
        return pod if pod and (pod.namespace, pod.name) == (namespace, name) else None

    async def with_job(self, pod: Pod) -> Pod:
        """Return the pod with what it inherits from its Job, such as a gang. Raises ApiError."""
        jobs, owner = self._context.jobs, pod.controller
        if owner and owner.kind == "Job" and owner.uid not in jobs.items and not jobs.missing:
            await jobs.look_up(owner.name, pod.namespace)
        return self._view.with_job(pod)

    async def find_nodes(self, names: Iterable[str]) -> list[str]:
        """Look up the unknown nodes, and return those that do not exist. Raises ApiError."""
        nodes = self._view.nodes
        unknown = [name for name in names if name not in nodes][:_MAX_LOOKUPS]
        await asyncio.gather(*map(self._context.nodes.look_up, unknown))
        return [name for name in unknown if name not in nodes]

    def enroll(self, pod: Pod) -> None:
        """Enroll the pod with the rest of its gang or set, so that a planner sees all of it."""
        extender_pods = self._view.extender_pods
        if pod.uid in extender_pods or pod.uid not in self._context.pods.items or self.is_own(pod):
            return
        gang = self._view.gang_of.get(pod.uid)
        of_its_set = self._context.scheduler.sets.members_beside(pod)
        for member in [pod, *(gang.members.values() if gang else ()), *of_its_set]:
            if member.scheduler == pod.scheduler and member.uid not in extender_pods:
                self._context.scheduler.add_extender_pod(member.uid)
                self._context.pods.repeat(member.uid)

    def take_over(self) -> list[Pod]:
        """Enroll the pods that an earlier leader rejected, as kube-scheduler may not ask soon.

        Return those that were rejected only because that leader could not act.
        """
        unjudged = []
        for pod in [pod for pod in self._context.pods.items.values() if pod.needs_node]:
            told = pod.scheduled.message if pod.scheduled else ""
            if SIGNATURE in told or WAKE_ANNOTATION in pod.annotations:
                self.enroll(pod)
            if any(SIGNATURE + cause in told for cause in (PAUSED, NOT_READY)):
                unjudged.append(pod)
        return unjudged

    def is_own(self, pod: Pod) -> bool:
        """Return whether the pod names podyard as its scheduler."""
        return pod.scheduler == self._context.settings.scheduler_name
