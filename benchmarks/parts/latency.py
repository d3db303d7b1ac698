"""The time from creating a lone pod until it is bound, for both schedulers."""

import asyncio
import math
import time
from statistics import median

from benchmarks import workloads
from benchmarks.cluster import Cluster, restored, snapshot
from benchmarks.contenders import SCHEDULERS, Running, at_rest
from benchmarks.observer import observe_binds
from benchmarks.plan import Plan
from benchmarks.sheet import Sheet
from benchmarks.waiting import until_seen

_WARM_UP = 5
_GAP_SECONDS = 0.07


async def measure(plan: Plan, sheet: Sheet) -> None:
    """One pod at a time on a quiet cluster, from create to bound."""
    count = max(plan.pods // 25, 10)
    sheet.note(
        f"{plan.nodes:,} nodes; {count} pods a run after {_WARM_UP} that are not counted, each "
        "timed from sending its POST until a watch shows it bound."
    )
    results: dict[str, list[list[float]]] = {name: [] for name in SCHEDULERS}
    async with snapshot(workloads.plain(plan.nodes)) as saved:
        for _, name in plan.turns(SCHEDULERS):
            async with restored(saved) as cluster, SCHEDULERS[name](cluster) as running:
                await _one_by_one(cluster, running, range(_WARM_UP))
                await at_rest(cluster, running)
                times = await _one_by_one(cluster, running, range(_WARM_UP, _WARM_UP + count))
                await cluster.audited_pods()
            results[name].append(times)
            sheet.run(name, times, f"p50 {median(times):.1f} ms, worst {max(times):.1f} ms")
    p50 = {name: median(map(median, runs)) for name, runs in results.items()}
    p99 = {name: median(map(_p99, runs)) for name, runs in results.items()}
    sheet.figure("kube-scheduler: p50", p50["kube-scheduler"], "ms")
    sheet.figure("kube-scheduler: p99", p99["kube-scheduler"], "ms")
    sheet.figure("podyard: p50", p50["podyard"], "ms", at_most=1.1 * p50["kube-scheduler"])
    sheet.figure("podyard: p99", p99["podyard"], "ms", under=50)


async def _one_by_one(cluster: Cluster, running: Running, numbers: range) -> list[float]:
    milliseconds: list[float] = []
    async with observe_binds(cluster.api) as binds:
        await asyncio.sleep(_GAP_SECONDS)
        for number in numbers:
            sent = time.monotonic()
            await cluster.create(workloads.small_pod(number))
            await asyncio.sleep(_GAP_SECONDS)
            await until_seen(binds, len(milliseconds) + 1, "binds", running.check)
            milliseconds.append((binds[-1] - sent) * 1000)
    return milliseconds


def _p99(times: list[float]) -> float:
    return sorted(times)[math.ceil(0.99 * len(times)) - 1]
