"""What more workers give when the API server is far away."""

from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks import workloads
from benchmarks.burst import bursts
from benchmarks.cluster import restored, snapshot
from benchmarks.contenders import podyard
from benchmarks.delay import delayed
from benchmarks.plan import Plan
from benchmarks.sheet import Sheet

# With the shorter one, the cores may be the limit. With the longer one, the calls in flight are.
DELAYS_MS = (20, 200)
THREADINESS = (1, 2, 4, 8)
_MOST_NODES = 1000  # or the API servers that wait their turn would take much of the CPU


async def measure(plan: Plan, sheet: Sheet) -> None:
    """Binds a second by threadiness, with 20 and 200 ms added to each API call."""
    nodes = min(plan.nodes, _MOST_NODES)
    sheet.note(f"{nodes:,} nodes. The benchmark's own CPU includes the relay that delays.")
    near, far = DELAYS_MS
    async with snapshot(workloads.plain(nodes)) as saved:
        await _measure_at(near, saved, plan, sheet)
        await _measure_at(far, saved, replace(plan, pods=plan.pods // 2), sheet)


def label(delay_ms: int, threadiness: int) -> str:
    return f"{delay_ms} ms, threadiness {threadiness}"


async def _measure_at(delay_ms: int, saved: Path, plan: Plan, sheet: Sheet) -> None:
    sites = {}
    async with AsyncExitStack() as stack:
        for count in THREADINESS:
            cluster = await stack.enter_async_context(restored(saved))
            port = await stack.enter_async_context(delayed(cluster.plane.port, delay_ms / 1000))
            distant = cluster.plane.folder / "distant"
            cluster.plane.write_kubeconfig(distant, server=f"https://127.0.0.1:{port}")
            started = podyard(cluster, f"--kubeconfig={distant}", threadiness=count)
            daemon = await stack.enter_async_context(started)
            await daemon.until_ready()
            sites[label(delay_ms, count)] = cluster, daemon
        results = await bursts(plan, sheet, sites)
        for cluster, _ in sites.values():
            await cluster.audited_pods()
    for name, runs in results.items():
        sheet.figure(name, median(run.rate for run in runs), "pods/s")
        sheet.breakdown(f"{name}: CPU seconds", [run.cpu for run in runs])
