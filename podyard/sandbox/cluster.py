"""Puts a sandbox together from a control plane with controllers, and simulated nodes."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from podyard.kube.api import Api
from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.kubelet import Kubelet
from podyard.settings.schema import ApiSettings
from podyard.tasks import Tasks

Manifest = Mapping[str, Any]

# Not node-lifecycle-controller: simulated nodes send no heartbeats, and it would evict their pods.
CONTROLLERS = (
    "cronjob-controller",
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "resourceclaim-controller",
    "resourcequota-controller",
    "statefulset-controller",
    "taint-eviction-controller",
    "ttl-after-finished-controller",
)
_CREATES_AT_ONCE = 16


def administrator(plane: ControlPlane) -> Api:
    """Return a client with every right and, in effect, no rate limit."""
    return Api(plane.kubeconfig, settings=ApiSettings(qps=100_000, burst=100_000))


@asynccontextmanager
async def simulated_nodes(plane: ControlPlane, nodes: Iterable[Manifest]) -> AsyncIterator[Api]:
    """Create the nodes and play their kubelet until the block ends."""
    async with administrator(plane) as api:
        await create_all(api, nodes)
        tasks = Tasks()
        tasks.start(Kubelet(api).run())
        try:
            yield api
        finally:
            tasks.cancel()
            await tasks.wait()


async def create_all(api: Api, manifests: Iterable[Manifest]) -> None:
    """Create the objects several at a time, and so only roughly in order."""
    left = iter(manifests)

    async def create_some() -> None:
        for manifest in left:
            await api.call("POST", _collection(manifest), manifest, timeout=60)

    await asyncio.gather(*(create_some() for _ in range(_CREATES_AT_ONCE)))


def _collection(manifest: Manifest) -> str:
    version, kind = manifest["apiVersion"], manifest["kind"].lower()
    path = "/api/v1" if version == "v1" else f"/apis/{version}"
    if namespace := manifest["metadata"].get("namespace"):
        path += f"/namespaces/{namespace}"
    return f"{path}/{kind}es" if kind.endswith("s") else f"{path}/{kind}s"
