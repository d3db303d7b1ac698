"""Simulates the kubelet of every node in a sandbox. It plays bound pods and completes deletions.

Like a real one it fails a pod that does not fit on its node, so an over-commit cannot go unseen.
"""

import asyncio
from collections import Counter, defaultdict

import msgspec

from podyard.kube.api import STRATEGIC_PATCH, Api
from podyard.kube.errors import ApiError
from podyard.kube.informer import Informer
from podyard.logs import Log
from podyard.model.decoding import decode
from podyard.model.kinds import NODES, Kind
from podyard.model.meta import Value, Wire
from podyard.model.node import Node
from podyard.model.pod import Pod, decode_pod
from podyard.sandbox.pod_life import PodLife, Spec
from podyard.tasks import Tasks

log = Log(__name__)

_TRIES = 8


class _Manifest(Wire, frozen=True):
    spec: Spec


class _PodWithSpec(Value, frozen=True):
    uid: str
    version: int
    pod: Pod
    spec: Spec


def _decode(json: bytes | msgspec.Raw) -> _PodWithSpec:
    pod = decode_pod(json)
    return _PodWithSpec(pod.uid, pod.version, pod, decode(json, _Manifest).spec)


class _AdmittedPod:
    """A pod that a node has admitted. Its writes are made one at a time."""

    def __init__(self, api: Api, pod: Pod, spec: Spec) -> None:
        self.life = PodLife(spec, self.write_status)
        # One that has finished is admitted again only to be deleted.
        self.requests = {} if pod.finished else dict(pod.shape.requests)
        self.tasks = Tasks()
        self.terminating = False
        self._api = api
        self._uid = pod.uid
        self._path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
        self._writing = asyncio.Lock()

    async def write_status(self) -> None:
        async with self._writing:
            patch = {"metadata": {"uid": self._uid}, "status": self.life.status()}
            await self._call("PATCH", f"{self._path}/status", patch, STRATEGIC_PATCH)

    async def terminate(self, finished: bool) -> None:
        if not finished:  # how a pod ended stands
            self.life.fail()
            await self.write_status()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._uid}}
        await self._call("DELETE", self._path, options, "application/json")

    async def _call(self, method: str, path: str, body: object, content_type: str) -> None:
        try:
            await self._api.call(method, path, body, content_type=content_type, tries=_TRIES)
        except ApiError as error:
            if not error.outdated:
                log.warning("a simulated node cannot write a pod", path=path, error=error)


class Kubelet:
    """The simulated kubelet of all nodes."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._nodes: dict[str, Node] = {}
        # By node, and then by UID.
        self._admitted_pods: defaultdict[str, dict[str, _AdmittedPod]] = defaultdict(dict)
        self._node_informer = Informer(api, NODES)
        self._node_informer.subscribe(self._node_changed, self._node_deleted)
        self._pod_informer = Informer(api, Kind("Pod", "pods", _decode))
        self._pod_informer.subscribe(self._pod_changed, self._pod_deleted)

    async def run(self) -> None:
        """Watch nodes and pods, and play each bound pod, until cancelled."""
        try:
            await asyncio.gather(self._node_informer.run(), self._pod_informer.run())
        finally:
            for admitted_pods in self._admitted_pods.values():
                for admitted in admitted_pods.values():
                    admitted.tasks.cancel()

    def _node_changed(self, node: Node) -> None:
        self._nodes[node.name] = node
        for item in self._pod_informer.items.values():  # they may have been seen before their node
            if item.pod.node == node.name:
                self._pod_changed(item)

    def _node_deleted(self, node: Node) -> None:
        self._nodes.pop(node.name, None)

    def _pod_changed(self, item: _PodWithSpec) -> None:
        pod = item.pod
        if pod.node not in self._nodes:
            return
        admitted = self._admitted_pods[pod.node].get(pod.uid)
        if pod.terminating:
            admitted = admitted or self._admit(item)
            if not admitted.terminating:
                admitted.terminating = True
                admitted.tasks.cancel()
                admitted.tasks.start(admitted.terminate(pod.finished))
        elif pod.finished:  # whether we or the user set its phase
            self._pod_deleted(item)
        elif admitted is None:
            self._admit(item)

    def _pod_deleted(self, item: _PodWithSpec) -> None:
        if admitted := self._admitted_pods[item.pod.node].pop(item.uid, None):
            admitted.tasks.cancel()

    def _admit(self, item: _PodWithSpec) -> _AdmittedPod:
        node = self._nodes[item.pod.node]
        used: Counter[str] = Counter()
        for other in self._admitted_pods[node.name].values():
            if not other.life.ended:
                used.update(other.requests)
        admitted = self._admitted_pods[node.name][item.uid] = _AdmittedPod(
            self._api, item.pod, item.spec
        )
        said = item.pod.devices
        for resource, amount in admitted.requests.items():
            capacity = node.allocatable.get(resource, 0)
            if not capacity and "/" in resource and said and said.extended_claim:
                continue  # a ResourceClaim serves it
            if used[resource] + amount > capacity:
                admitted.life.fail(
                    f"OutOf{resource}",
                    f"Pod was rejected: Node didn't have enough resource: {resource}, "
                    f"requested: {amount}, used: {used[resource]}, capacity: {capacity}",
                )
        admitted.tasks.start(
            admitted.write_status() if admitted.life.ended else admitted.life.run()
        )
        return admitted
