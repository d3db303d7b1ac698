"""One contender on one fresh cluster, timed from its launch to the last bind, and then audited."""

import asyncio
import time
from dataclasses import dataclass

from benchmarks import audit, processes
from benchmarks.cluster import CLAIMS, PODS, Cluster
from benchmarks.contenders import Contender, Running, everyone
from benchmarks.observer import observe_binds, observe_events
from benchmarks.waiting import PATIENCE_SECONDS, POLL_SECONDS, Failed, until_seen
from benchmarks.workloads import Workload
from podyard.sandbox.nodes import GPU

_LULL_SECONDS = 3.0


@dataclass(frozen=True)
class Result:
    first_bind: float  # seconds from the launch
    last_bind: float
    last_event: float | None  # seconds from the last bind
    pods: int  # that were placed
    gpus: int
    cpu: dict[str, float]  # seconds, from the launch to the last bind
    memory: dict[str, float]  # MB of PSS, at the end
    device_faults: int  # kube-scheduler 1.34 can have some, so they do not end the race


async def race(cluster: Cluster, contender: Contender, workload: Workload, events: bool) -> Result:
    """With `events`, the contender runs on until each pod has its `Scheduled` event."""
    async with observe_binds(cluster.api) as binds:
        before = processes.cpu_seconds(everyone(cluster))
        launched = time.monotonic()
        async with contender(cluster) as running:
            await until_seen(binds, 1, "binds", running.check)
            cpu = await _until_last_bind(cluster, running, workload, binds, before)
            last_event = await _last_event(cluster, running, binds) if events else None
            memory = {name: processes.pss(pid) for name, pid in running.pids().items()}
    placed = [pod for pod in await cluster.audited_pods() if pod["spec"].get("nodeName")]
    if len(binds) != len(placed):
        raise Failed(f"the observer saw {len(binds)} binds of {len(placed)}")
    gpus = int(sum(audit.requests(pod)[GPU] for pod in placed))
    first, last = binds[0] - launched, binds[-1] - launched
    claims = await cluster.read(CLAIMS) if workload.devices else []
    faults = len(list(audit.device_faults(claims, placed))) if workload.devices else 0
    return Result(first, last, last_event, len(placed), gpus, cpu, memory, faults)


async def _until_last_bind(
    cluster: Cluster,
    running: Running,
    workload: Workload,
    binds: list[float],
    before: dict[str, float],
) -> dict[str, float]:
    """The last bind is the one after which no waiting pod fits any node. Returns the CPU used."""
    pids = everyone(cluster, running)
    seen = examined = 0
    while True:
        running.check()
        if len(binds) > seen:
            seen, cpu = len(binds), processes.cpu_seconds(pids, before)
        if seen == len(workload.pods):
            return cpu
        lull = time.monotonic() - binds[-1]
        if lull > PATIENCE_SECONDS:
            raise Failed(f"binds stopped at {seen} of {len(workload.pods)}, with room for more")
        if lull > _LULL_SECONDS and not workload.all_fit and examined < seen:
            examined = seen
            if not audit.left_out(workload.nodes, await cluster.read(PODS)) and len(binds) == seen:
                return cpu
        await asyncio.sleep(POLL_SECONDS)


async def _last_event(cluster: Cluster, running: Running, binds: list[float]) -> float:
    """The watch begins only now, so as to cost nothing in the race."""
    async with observe_events(cluster.api, "Scheduled") as events:
        await until_seen(events, len(binds), "Scheduled events", running.check)
    return events[-1] - binds[-1]
