"""Getting to know the pods and nodes that kube-scheduler names. Its watch may be ahead of ours.

A guest waits in our line like a pod of our own. So when there is room for one that we refused, the
engine finds it, in its turn.
"""

import asyncio
from collections.abc import Iterable

from podyard.daemon.core.context import DaemonContext
from podyard.kube.pods import WAKE_ANNOTATION
from podyard.model.pod import Pod
from podyard.scheduler.actions.planned_sets import Sets

SIGNATURE = "podyard: "  # begins each refusal
PAUSED, NOT_READY = "paused until `podyard resume`", "not ready; see /readyz"

_MAX_LOOKUPS = 32  # for one call


class Reception:
    def __init__(self, context: DaemonContext, sets: Sets) -> None:
        self._context, self._sets, self._cluster = context, sets, context.scheduler.cluster

    async def find_pod(self, namespace: str, name: str, uid: str) -> Pod | None:
        """None if there is no pod with both that name and that UID. Raises ApiError."""
        pods = self._context.pods
        if uid not in pods.items:
            await pods.look_up(name, namespace)
        pod = pods.items.get(uid)
        return pod if pod and (pod.namespace, pod.name) == (namespace, name) else None

    async def find_nodes(self, names: Iterable[str]) -> list[str]:
        """Those that were looked up and do not exist. Raises ApiError."""
        nodes = self._cluster.nodes
        unknown = [name for name in names if name not in nodes][:_MAX_LOOKUPS]
        await asyncio.gather(*map(self._context.nodes.look_up, unknown))
        return [name for name in unknown if name not in nodes]

    def invite(self, pod: Pod) -> None:
        """With the rest of its gang or set, so that a planner is asked about the whole of it."""
        extender_pods = self._cluster.extender_pods
        if pod.uid in extender_pods or pod.uid not in self._context.pods.items or self.is_own(pod):
            return
        gang = self._context.scheduler.gangs.of_pod.get(pod.uid)
        party = [pod, *(gang.members.values() if gang else ()), *self._sets.members_beside(pod)]
        for member in party:
            if member.scheduler == pod.scheduler and member.uid not in extender_pods:
                extender_pods.add(member.uid)
                self._context.pods.repeat(member.uid)

    def take_over(self) -> list[Pod]:
        """Invite those that an earlier leader held, as kube-scheduler may not ask for minutes.

        It returns those that were refused only because that leader could not act.
        """
        unjudged = []
        for pod in [pod for pod in self._context.pods.items.values() if pod.needs_node]:
            told = pod.scheduled.message if pod.scheduled else ""
            if SIGNATURE in told or WAKE_ANNOTATION in pod.annotations:
                self.invite(pod)
            if any(SIGNATURE + cause in told for cause in (PAUSED, NOT_READY)):
                unjudged.append(pod)
        return unjudged

    def is_own(self, pod: Pod) -> bool:
        return pod.scheduler == self._context.settings.scheduler_name
