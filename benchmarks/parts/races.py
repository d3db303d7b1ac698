"""podyard and kube-scheduler, in turn on equal fresh clusters."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from statistics import median

from benchmarks import alibaba, workloads
from benchmarks.cluster import restored, snapshot
from benchmarks.contenders import SCHEDULERS, Contender, floor
from benchmarks.plan import Plan
from benchmarks.race import Result, race
from benchmarks.sheet import Sheet
from benchmarks.waiting import Failed
from benchmarks.workloads import Workload


async def plain(plan: Plan, sheet: Sheet) -> None:
    """A race with plain pods; also its events and memory."""
    workload = workloads.plain(plan.nodes, plan.pods)
    contenders = {**SCHEDULERS, "floor": partial(floor, workload=workload)}
    results = await _compare(plan, sheet, workload, 2.5, contenders, events=True)
    for name in SCHEDULERS:
        runs, ours = results[name], name == "podyard"
        lag = median(run.last_event for run in runs)
        memory = median(sum(run.memory.values()) for run in runs)
        title = f"{name}: from last bind to last Scheduled event"
        sheet.figure(title, lag, "s", **{"at_most": 30} if ours else {})
        sheet.figure(f"{name}: memory (PSS)", memory, "MB", **{"at_most": 250} if ours else {})
    sheet.breakdown("podyard: MB by process", [run.memory for run in results["podyard"]])


async def spread(plan: Plan, sheet: Sheet) -> None:
    """A race with 10 apps, each spread over 3 zones."""
    await _compare(plan, sheet, workloads.spread(plan.nodes, plan.pods), 5.5)


async def anti_affinity(plan: Plan, sheet: Sheet) -> None:
    """A race with 10 apps, each anti-affine by host."""
    await _compare(plan, sheet, workloads.anti_affine(plan.nodes, plan.pods), 7)


async def devices(plan: Plan, sheet: Sheet) -> None:
    """A race with pods that each claim a device, on a tenth of the nodes."""
    nodes = max(plan.nodes // 10, -(-plan.burst // workloads.DEVICES_PER_NODE))
    results = await _compare(plan, sheet, workloads.with_devices(nodes, plan.burst), 1.4)
    faults = {name: sum(run.device_faults for run in runs) for name, runs in results.items()}
    for name, count in faults.items():
        sheet.figure(f"{name}: devices given twice or misplaced", count)
    if faults["podyard"]:
        raise Failed("podyard gave a device twice, or on another node than its pod's")


async def alibaba_trace(plan: Plan, sheet: Sheet) -> None:
    """A race on Alibaba's GPU trace, until no waiting pod fits any node."""
    results = await _compare(plan, sheet, alibaba.workload(plan.alibaba, plan.nodes), 7)
    gpus = {name: round(median(run.gpus for run in runs)) for name, runs in results.items()}
    for name, runs in results.items():
        sheet.figure(f"{name}: pods placed", round(median(run.pods for run in runs)))
    sheet.figure("kube-scheduler: GPUs placed", gpus["kube-scheduler"])
    sheet.figure("podyard: GPUs placed", gpus["podyard"], at_least=gpus["kube-scheduler"])


async def _compare(
    plan: Plan,
    sheet: Sheet,
    workload: Workload,
    target: float,
    contenders: Mapping[str, Contender] = SCHEDULERS,
    events: bool = False,
) -> dict[str, list[Result]]:
    sheet.note(f"{len(workload.nodes):,} nodes and {len(workload.pods):,} pods, timed from launch.")
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    async with snapshot(workload) as saved:
        for _, name in plan.turns(contenders):
            async with restored(saved) as cluster:
                run = await race(cluster, contenders[name], workload, events and name in SCHEDULERS)
            results[name].append(run)
            sheet.run(name, asdict(run), f"{run.pods:,} pods in {run.last_bind:.2f} s, audited")
    last = {name: median(run.last_bind for run in runs) for name, runs in results.items()}
    for name, runs in results.items():
        sheet.figure(f"{name}: first bind", median(run.first_bind for run in runs), "s")
        sheet.figure(f"{name}: last bind", last[name], "s")
    ratio = last["kube-scheduler"] / last["podyard"]
    sheet.figure("podyard's speed against kube-scheduler's", ratio, "times", at_least=target)
    for name, runs in results.items():
        sheet.breakdown(f"{name}: CPU seconds", [run.cpu for run in runs])
    return results
