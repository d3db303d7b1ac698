"""Asking the plug-ins' before-bind hooks about a claim, and keeping back a pod that they stop."""

from prometheus_client import Counter

from podyard.daemon.binding.pod_backoff import PodBackoff
from podyard.daemon.core.context import DaemonContext
from podyard.model.meta import Pairs
from podyard.model.node import NodeAnnotations
from podyard.model.pod import Pod
from podyard.scheduler.plugin_runner import before_bind
from podyard.scheduler.state.cluster import Allocation
from podyard.scheduler.values.unschedulable import Unschedulable

STOPPED = Counter("podyard_binds_stopped", "Times that a plug-in stopped a bind.", ["reason"])


class PreBindHooks:
    def __init__(self, context: DaemonContext) -> None:
        self._context, self._scheduler = context, context.scheduler
        self._refusals = PodBackoff(context, 30.0)
        if any(named.load().node_annotations for named in context.settings.plugins):
            context.nodes.subscribe(
                lambda node: context.scheduler.observe(NodeAnnotations.of(node)),
                lambda node: context.scheduler.forget(NodeAnnotations.of(node)),
            )

    def vet(self, allocation: Allocation) -> Pairs | Unschedulable:
        """The annotations to bind with; or why not, and then the claim has been ended."""
        uid = allocation.pod.uid
        answer = before_bind.ask(
            self._scheduler.cluster, self._scheduler.pending[uid], allocation.node
        )
        if isinstance(answer, Unschedulable):
            STOPPED.labels(answer.reason).inc()
            self._refusals.stand_aside(allocation.pod, answer)
        return answer

    def look_alike(self, one: Pod, other: Pod) -> bool:
        """Whether the hooks would see no difference between two states of a pod."""
        cluster = self._scheduler.cluster
        return before_bind.looks(cluster, one) == before_bind.looks(cluster, other)

    def let_all_back(self) -> None:
        self._refusals.readmit_all()
