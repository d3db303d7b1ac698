"""The kubelet of every node in a sandbox. It acts out bound pods and completes their deletion.

Like a real one it fails a pod that its node has no room for, so an over-commit cannot go unseen.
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


class _Resident:
    """A pod that a node has taken on, and the writes about it, one at a time."""

    def __init__(self, api: Api, pod: Pod, spec: Spec) -> None:
        self.life = PodLife(spec, self.write_status)
        # One that has finished is taken on again only to be deleted.
        self.requests = {} if pod.finished else dict(pod.shape.requests)
        self.tasks = Tasks()
        self.leaving = False
        self._api = api
        self._uid = pod.uid
        self._path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
        self._writing = asyncio.Lock()

    async def write_status(self) -> None:
        async with self._writing:
            patch = {"metadata": {"uid": self._uid}, "status": self.life.status()}
            await self._call("PATCH", f"{self._path}/status", patch, STRATEGIC_PATCH)

    async def leave(self, finished: bool) -> None:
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
    def __init__(self, api: Api) -> None:
        self._api = api
        self._nodes: dict[str, Node] = {}
        self._residents: defaultdict[str, dict[str, _Resident]] = defaultdict(dict)  # node, UID
        self._node_mirror = Informer(api, NODES)
        self._node_mirror.subscribe(self._node_changed, self._node_deleted)
        self._pod_mirror = Informer(api, Kind("Pod", "pods", _decode))
        self._pod_mirror.subscribe(self._pod_changed, self._pod_deleted)

    async def run(self) -> None:
        try:
            await asyncio.gather(self._node_mirror.run(), self._pod_mirror.run())
        finally:
            for residents in self._residents.values():
                for resident in residents.values():
                    resident.tasks.cancel()

    def _node_changed(self, node: Node) -> None:
        self._nodes[node.name] = node
        for item in self._pod_mirror.items.values():  # they may have been seen before their node
            if item.pod.node == node.name:
                self._pod_changed(item)

    def _node_deleted(self, node: Node) -> None:
        self._nodes.pop(node.name, None)

    def _pod_changed(self, item: _PodWithSpec) -> None:
        pod = item.pod
        if pod.node not in self._nodes:
            return
        resident = self._residents[pod.node].get(pod.uid)
        if pod.terminating:
            resident = resident or self._admit(item)
            if not resident.leaving:
                resident.leaving = True
                resident.tasks.cancel()
                resident.tasks.start(resident.leave(pod.finished))
        elif pod.finished:  # by our hand, or by the user's
            self._pod_deleted(item)
        elif resident is None:
            self._admit(item)

    def _pod_deleted(self, item: _PodWithSpec) -> None:
        if resident := self._residents[item.pod.node].pop(item.uid, None):
            resident.tasks.cancel()

    def _admit(self, item: _PodWithSpec) -> _Resident:
        node = self._nodes[item.pod.node]
        used: Counter[str] = Counter()
        for other in self._residents[node.name].values():
            if not other.life.ended:
                used.update(other.requests)
        resident = self._residents[node.name][item.uid] = _Resident(self._api, item.pod, item.spec)
        for resource, amount in resident.requests.items():
            capacity = node.allocatable.get(resource, 0)
            if used[resource] + amount > capacity:
                resident.life.fail(
                    f"OutOf{resource}",
                    f"Pod was rejected: Node didn't have enough resource: {resource}, "
                    f"requested: {amount}, used: {used[resource]}, capacity: {capacity}",
                )
        resident.tasks.start(
            resident.write_status() if resident.life.ended else resident.life.run()
        )
        return resident
