"""Clusters to measure on. A workload is created once, and each run gets a copy of etcd's data."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from benchmarks import audit
from benchmarks.waiting import PATIENCE_SECONDS, Failed, until_calm
from benchmarks.workloads import Workload
from podyard.kube.api import Api
from podyard.sandbox.cluster import Manifest, administrator, create_all
from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.scratch import scratch_folder

PODS = "/api/v1/namespaces/default/pods"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"

_CONTINUE = re.compile(rb'"continue":"([^"]+)"')
_CRDS = Path(__file__).parent.parent / "config/crds"
_ETCD_FLAGS = [f"--quota-backend-bytes={8 * 2**30}"]  # 150,000 pods come close to the usual 2 GiB


@dataclass(frozen=True)
class Cluster:
    plane: ControlPlane
    api: Api

    async def warm(self) -> None:
        """Wait until a new API server has filled its caches, so that nobody is timed meanwhile."""
        nothing = {"resourceVersion": 0, "labelSelector": "no-such-label"}
        for plural in ("nodes", "pods"):  # until then it answers such a list with 429
            await self.api.get(f"/api/v1/{plural}", nothing, tries=100)
        await until_calm(self.plane.pids, 0.25)

    async def create(self, pod: Manifest) -> None:
        await self.api.call("POST", PODS, pod, timeout=PATIENCE_SECONDS)

    async def read(self, path: str) -> list[Manifest]:
        page = await self.api.get(path, {"limit": 1000})
        items = page["items"]
        while next_page := page["metadata"].get("continue"):
            page = await self.api.get(path, {"limit": 1000, "continue": next_page})
            items += page["items"]
        return items

    async def list_without_reading(self) -> None:
        """Fetch every node and pod, as any scheduler must before it starts, and decode none."""
        for plural in ("nodes", "pods"):
            query: dict[str, str | int] = {"limit": 1000}
            while more := _CONTINUE.search(
                await self.api.call("GET", f"/api/v1/{plural}", query=query), endpos=2000
            ):
                query["continue"] = more[1].decode()

    async def audited_pods(self, others: Sequence[Manifest] = ()) -> list[Manifest]:
        """The default namespace's pods, once found well placed beside the `others`."""
        nodes, pods = await self.read("/api/v1/nodes"), await self.read(PODS)
        everyone = [*pods, *others]
        found = audit.faults(nodes, everyone)
        found += [f"{name} fits but is not bound" for name in audit.left_out(nodes, everyone)]
        if found:
            raise Failed(f"the audit found {len(found)} faults, such as: {found[0]}")
        return pods


def crds() -> list[Manifest]:
    return [yaml.safe_load(file.read_text()) for file in sorted(_CRDS.glob("*.yaml"))]


@asynccontextmanager
async def snapshot(workload: Workload) -> AsyncIterator[Path]:
    """The data of a cluster that holds the workload and podyard's CRDs."""
    with scratch_folder() as folder:
        controllers = ["resourceclaim-controller"] if workload.devices else []
        with ControlPlane(controllers, etcd_flags=_ETCD_FLAGS) as plane:
            async with administrator(plane) as api:
                for manifests in (crds(), workload.nodes, workload.devices, workload.pods):
                    await create_all(api, manifests)
                if workload.devices:
                    await _until_claims_are_made(Cluster(plane, api))
            plane.end_as_snapshot(folder / "etcd")
        yield folder / "etcd"


async def _until_claims_are_made(cluster: Cluster) -> None:
    async with asyncio.timeout(10 * PATIENCE_SECONDS):
        while not all("resourceClaimStatuses" in p["status"] for p in await cluster.read(PODS)):
            await until_calm(cluster.plane.pids)


@asynccontextmanager
async def restored(saved: Path, *api_flags: str) -> AsyncIterator[Cluster]:
    with ControlPlane(api_flags=api_flags, etcd_flags=_ETCD_FLAGS, snapshot=saved) as plane:
        async with administrator(plane) as api:
            cluster = Cluster(plane, api)
            await cluster.warm()
            yield cluster
