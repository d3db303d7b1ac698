"""The ways to get pods bound. Entering one launches it."""

import asyncio
import itertools
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

import aiohttp
import yaml

from benchmarks import processes
from benchmarks.cluster import PODS, Cluster
from benchmarks.waiting import POLL_SECONDS, until_calm
from benchmarks.workloads import SCHEDULER_NAME, Workload
from podyard.sandbox.daemon import is_ready, start_daemon
from podyard.sandbox.scratch import free_port

_BINDS_AT_ONCE = 64
_READY_SECONDS = 600


@dataclass(frozen=True)
class Running:
    check: Callable[[], object]  # raises if it has died
    pids: Callable[[], processes.Pids]


@dataclass(frozen=True)
class Daemon(Running):
    port: int

    async def until_ready(self) -> None:
        async with asyncio.timeout(_READY_SECONDS):
            while not await asyncio.to_thread(is_ready, self.port):
                self.check()
                await asyncio.sleep(POLL_SECONDS)

    async def longest_step(self) -> float:
        """The milliseconds of the loop's longest step in the last minute or two."""
        async with aiohttp.request("GET", f"http://127.0.0.1:{self.port}/metrics") as reply:
            text = await reply.text()
        return 1000 * float(text.partition("\npodyard_longest_step_seconds ")[2].split()[0])

    async def post(self, path: str) -> None:
        async with aiohttp.request("POST", f"http://127.0.0.1:{self.port}{path}") as reply:
            reply.raise_for_status()


Contender = Callable[[Cluster], AbstractAsyncContextManager[Running]]


@asynccontextmanager
async def podyard(cluster: Cluster, *flags: str, **settings: object) -> AsyncIterator[Daemon]:
    """With the extender on and otherwise its defaults, so it starts its own Redis and workers."""
    file, port = cluster.plane.folder / "podyard.yaml", free_port()
    file.write_text(yaml.safe_dump({"extender": {"enabled": True}, **settings}))
    with start_daemon(cluster.plane, port, f"--config={file}", *flags) as process:
        yield Daemon(process.check, lambda: processes.of_daemon(process.child.pid), port)


@asynccontextmanager
async def kube_scheduler(cluster: Cluster) -> AsyncIterator[Running]:
    """With its default plugins, but a limit of 10,000 calls a second and no leader election."""
    with cluster.plane.kube_scheduler({"profiles": [{"schedulerName": SCHEDULER_NAME}]}) as process:
        yield Running(process.check, lambda: {"kube-scheduler": process.child.pid})


@asynccontextmanager
async def floor(cluster: Cluster, workload: Workload) -> AsyncIterator[Running]:
    """Bare binds to the nodes in turn, with no launch, list, decision or event."""
    left = zip(workload.pods, itertools.cycle(workload.nodes))

    async def bind_some() -> None:
        for pod, node in left:
            name = pod["metadata"]["name"]
            binding = {"metadata": {"name": name}, "target": {"name": node["metadata"]["name"]}}
            await cluster.api.call("POST", f"{PODS}/{name}/binding", binding)

    binding = asyncio.gather(*(bind_some() for _ in range(_BINDS_AT_ONCE)))
    yield Running(lambda: binding.done() and binding.result(), dict)
    await binding


async def at_rest(cluster: Cluster, running: Running) -> None:
    await until_calm({**cluster.plane.pids, **running.pids()})


def everyone(cluster: Cluster, running: Running | None = None) -> processes.Pids:
    """All who take a share of the CPU."""
    return {**cluster.plane.pids, **(running.pids() if running else {}), "benchmark": os.getpid()}


SCHEDULERS: dict[str, Contender] = {"podyard": podyard, "kube-scheduler": kube_scheduler}
