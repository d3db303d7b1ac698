"""podyard on a cluster at Kubernetes' stated limits, beside one with a tenth of the pods."""

import time
from contextlib import AsyncExitStack
from statistics import median

from benchmarks import crowd, job_pods, processes, workloads
from benchmarks.burst import bursts
from benchmarks.cluster import restored, snapshot
from benchmarks.contenders import at_rest, podyard
from benchmarks.plan import Plan
from benchmarks.sheet import Sheet


async def measure(plan: Plan, sheet: Sheet) -> None:
    """Memory, and time per new pod, with 30 running pods on each node against 3."""
    counts = {f"at {count:,} pods": count for count in (3 * plan.nodes, 30 * plan.nodes)}
    few, many = counts
    sites = {}
    async with AsyncExitStack() as stack:
        saved = await stack.enter_async_context(snapshot(workloads.plain(plan.nodes)))
        for name, count in counts.items():
            cluster = await stack.enter_async_context(restored(saved, crowd.API_FLAG))
            size = await crowd.fill(cluster, plan.nodes, count)
            sheet.note(
                f"{plan.nodes:,} nodes run {count:,} pods of {size:,} bytes of JSON, "
                f"in Jobs of {job_pods.PODS_PER_JOB} that all differ."
            )
            began = time.monotonic()
            await cluster.list_without_reading()
            sheet.figure(f"the bare lists {name}", time.monotonic() - began, "s")
            launched = time.monotonic()
            daemon = await stack.enter_async_context(podyard(cluster))
            await daemon.until_ready()
            sheet.figure(f"from launch to ready {name}", time.monotonic() - launched, "s")
            await at_rest(cluster, daemon)
            sheet.figure(f"longest step of the start {name}", await daemon.longest_step(), "ms")
            supervisor = daemon.pids()["supervisor"]
            sheet.figure(f"supervisor at rest {name} (PSS)", processes.pss(supervisor), "MB")
            sites[name] = cluster, daemon
        results = await bursts(plan, sheet, sites, lambda n: job_pods.job_pod(counts[many] + n))
        peak = processes.peak_resident(supervisor)
        sheet.figure(f"supervisor's peak {many} (resident)", peak, "MB", at_most=500)
        memory = {name: processes.pss(pid) for name, pid in daemon.pids().items()}
        sheet.breakdown(f"MB (PSS) {many}", [memory])
        for name, (cluster, _) in sites.items():
            await cluster.audited_pods(crowd.outlines(plan.nodes, counts[name]))
    each = {name: median(1000 / run.rate for run in runs) for name, runs in results.items()}
    for name, runs in results.items():
        own = median(run.supervisor_ms for run in runs)
        sheet.figure(f"time per new pod {name}", each[name], "ms")
        sheet.figure(f"supervisor's CPU per new pod {name}", own, "ms")
        sheet.breakdown(f"CPU seconds {name}", [run.cpu for run in runs])
    sheet.figure(
        f"time per pod {many}, against {few}", each[many] / each[few], "times", at_most=1.5
    )
