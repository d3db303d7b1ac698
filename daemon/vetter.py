"""Asking the plug-ins' before-bind hooks about a claim, and keeping back a pod that they stop."""

import asyncio

from prometheus_client import Counter

from podyard.daemon.hub import Hub
from podyard.daemon.setbacks import Setbacks
from podyard.model.meta import Pairs
from podyard.model.node import NodeAnnotations
from podyard.model.pod import Pod
from podyard.placement.cluster import Claim
from podyard.placement.plugging import before_bind
from podyard.placement.waits import Wait

STOPPED = Counter("podyard_binds_stopped", "Times that a plug-in stopped a bind.", ["reason"])


class Vetter:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._engine = hub, hub.engine
        self._refusals = Setbacks(hub, 30.0)
        if any(named.load().node_annotations for named in hub.settings.plugins):
            hub.nodes.subscribe(
                lambda node: hub.engine.observe(NodeAnnotations.of(node)),
                lambda node: hub.engine.forget(NodeAnnotations.of(node)),
            )

    def vet(self, claim: Claim) -> Pairs | Wait:
        """The annotations to bind with; or why not, and then the claim has been ended."""
        uid = claim.pod.uid
        answer = before_bind.ask(self._engine.cluster, self._engine.pending[uid], claim.node)
        if isinstance(answer, Wait):
            self._keep_back(uid, claim.node, answer)
        return answer

    def look_alike(self, one: Pod, other: Pod) -> bool:
        """Whether the hooks would see no difference between two states of a pod."""
        cluster = self._engine.cluster
        return before_bind.looks(cluster, one) == before_bind.looks(cluster, other)

    def let_all_back(self) -> None:
        self._refusals.readmit_all()

    def _keep_back(self, uid: str, node: str, wait: Wait) -> None:
        STOPPED.labels(wait.reason).inc()
        self._engine.release(uid, wait)
        self._hub.changed.set()
        delay = self._refusals.note(uid)
        asyncio.get_running_loop().call_later(delay, self._let_back, uid, node, wait)

    def _let_back(self, uid: str, node: str, wait: Wait) -> None:
        """A pod that has no free room stays out while it is refused, or it would evict in vain."""
        engine = self._engine
        if engine.set_aside.get(uid) is not wait:
            return
        pod = engine.pending[uid]
        if node in engine.cluster.nodes and not engine.fits_free_room(pod):
            answer = before_bind.ask(engine.cluster, pod, node)
            if isinstance(answer, Wait):
                self._keep_back(uid, node, answer)
                return
        engine.readmit(uid)
        self._hub.changed.set()
