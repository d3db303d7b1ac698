"""How fast a running podyard binds new pods.

They are created while it is paused, or the pace of creating them would hide its own.
"""

import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import asdict, dataclass

from benchmarks.cluster import Cluster
from benchmarks.contenders import Daemon, at_rest, everyone
from benchmarks.observer import observe_binds
from benchmarks.plan import Plan
from benchmarks.processes import cpu_seconds
from benchmarks.sheet import Sheet
from benchmarks.waiting import until_seen
from benchmarks.workloads import small_pod
from podyard.sandbox.cluster import Manifest, create_all


@dataclass(frozen=True)
class Burst:
    rate: float  # pods a second, from the resumption to the last bind
    cpu: dict[str, float]  # seconds, in that time
    supervisor_ms: float  # of CPU for each pod, from its creation to its bind


async def bursts(
    plan: Plan,
    sheet: Sheet,
    sites: Mapping[str, tuple[Cluster, Daemon]],
    make: Callable[[int], Manifest] = small_pod,
) -> dict[str, list[Burst]]:
    """The sites take turns, and each is at rest during another's."""
    results: dict[str, list[Burst]] = {name: [] for name in sites}
    for site in sites.values():
        await at_rest(*site)
    for run, name in plan.turns(sites):
        pods = [make(run * plan.burst + n) for n in range(plan.burst)]
        result = await burst(*sites[name], pods, nullcontext())
        results[name].append(result)
        sheet.run(name, asdict(result), f"{len(pods):,} new pods at {result.rate:,.0f} a second")
    return results


async def burst(
    cluster: Cluster,
    daemon: Daemon,
    pods: list[Manifest],
    meanwhile: AbstractAsyncContextManager,
    settle: Callable[[Cluster, Daemon], Awaitable[None]] = at_rest,
) -> Burst:
    pids = everyone(cluster, daemon)
    await daemon.post("/v1/pause")
    at_creation = cpu_seconds(pids)
    await create_all(cluster.api, pods)
    async with observe_binds(cluster.api) as binds:
        await settle(cluster, daemon)
        async with meanwhile:
            at_resumption, resumed = cpu_seconds(pids), time.monotonic()
            await daemon.post("/v1/resume")
            await until_seen(binds, len(pods), "binds", daemon.check)
        cpu, whole = cpu_seconds(pids, at_resumption), cpu_seconds(pids, at_creation)
    await settle(cluster, daemon)  # its events
    return Burst(len(pods) / (binds[-1] - resumed), cpu, whole["supervisor"] * 1000 / len(pods))
