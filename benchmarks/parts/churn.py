"""Whether memory stays flat while pods come, run, finish and are deleted.

By default outcomes and history are kept for days, so Redis would grow throughout, as it should.
Here they are kept for a sixth of the run, and single jobs' usage up to the least size. Notices are
dropped by count, and no run reaches it, so they are measured apart.
"""

import asyncio
import json
import time
from collections import Counter
from statistics import median

import redis

from benchmarks import processes, workloads
from benchmarks.cluster import PODS, Cluster, restored, snapshot
from benchmarks.contenders import podyard
from benchmarks.plan import Plan
from benchmarks.sheet import Sheet
from benchmarks.waiting import Failed, paced
from podyard.sandbox.cluster import Manifest, simulated_nodes

_RATE = 20
_MOST_NODES = 500
_SAMPLES = 60
_SWEEP_SECONDS = 2
_KEYS = f"podyard:{workloads.SCHEDULER_NAME}"
_NOTICES = "Redis's notices"


async def measure(plan: Plan, sheet: Sheet) -> None:
    """Memory over half an hour of pods that run and finish."""
    nodes, keep_for = min(plan.nodes, _MOST_NODES), plan.churn_seconds // 6
    count, ended = _RATE * plan.churn_seconds, Counter[str]()
    sheet.note(
        f"{nodes} nodes; {_RATE} pods a second for {plan.churn_seconds} s. Each runs for 1 to 7 s "
        f"and is then deleted, and one in ten fails. Outcomes and history last {keep_for} s."
    )
    keeping = {"keepFor": f"{keep_for}s"}
    samples = []
    async with (
        snapshot(workloads.plain(nodes)) as saved,
        restored(saved) as cluster,
        simulated_nodes(cluster.plane, []),
        podyard(cluster, monitor=keeping, history=keeping, usage={"maxSize": "1Mi"}) as daemon,
    ):
        await daemon.until_ready()
        pids, began = daemon.pids(), time.monotonic()
        with redis.Redis(unix_socket_path=f"{cluster.plane.folder}/state/redis.sock") as store:
            async for number in paced(count, _RATE):
                await cluster.create(_task(number))
                if number % (_RATE * _SWEEP_SECONDS) == 0:
                    ended += await _sweep(cluster)
                if (number + 1) % (count // _SAMPLES) == 0:
                    if daemon.pids() != pids:
                        raise Failed("one of podyard's processes has ended or been replaced")
                    samples.append(sample := _sample(pids, store))
                    at = round(time.monotonic() - began)
                    sizes = ", ".join(f"{name} {size:.1f}" for name, size in sample.items())
                    sheet.run("MB", {"seconds": at, **sample}, f"at {at} s, {sizes}")
            kept = store.hlen(f"{_KEYS}:outcomes")
        async with asyncio.timeout(120):
            while ended.total() < count:
                await asyncio.sleep(_SWEEP_SECONDS)
                ended += await _sweep(cluster)
    sheet.figure("pods that succeeded", ended["Succeeded"])
    sheet.figure("pods that failed, as they were meant to", ended["Failed"])
    sheet.figure("outcomes in Redis at the end", kept)
    sheet.note("Growth is from the middle third's median to the last's. Flat is 2%, or 0.5 MB.")
    for name in samples[0]:
        level, grown = growth([sample[name] for sample in samples])
        flat = {} if name in (_NOTICES, "Redis") else {"at_most": max(0.02 * level, 0.5)}
        sheet.figure(f"{name}: level", level, "MB")
        sheet.figure(f"{name}: growth", grown, "MB", **flat)


def growth(sizes: list[float]) -> tuple[float, float]:
    """The level in the middle third, and the rise to the last. The first third is for filling."""
    third = len(sizes) // 3
    level = median(sizes[third:-third])
    return level, median(sizes[-third:]) - level


def _task(number: int) -> Manifest:
    manifest = workloads.pod(f"task-{number:06}", {"cpu": "250m"}, restartPolicy="Never")
    manifest["metadata"]["labels"] = {"job-name": f"job-{number // 10}"}
    script = f"sleep {1 + number % 7}; exit {int(number % 10 == 0)}"
    container = manifest["spec"]["containers"][0]
    container["command"] = ["sh", "-c", script]
    container["resources"]["requests"]["memory"] = f"{100_000 + number // 10}Ki"
    return manifest


async def _sweep(cluster: Cluster) -> Counter[str]:
    """Delete finished pods. This is the audit too: a simulated node refuses what overfills it."""
    finished = {"fieldSelector": "status.phase!=Pending,status.phase!=Running"}
    pods = json.loads(await cluster.api.call("DELETE", PODS, query=finished, timeout=60))["items"]
    for pod in pods or ():
        if pod["status"].get("reason"):
            raise Failed(f"{pod['metadata']['name']}: {pod['status']['message']}")
    return Counter(pod["status"]["phase"] for pod in pods or ())


def _sample(pids: processes.Pids, store: redis.Redis) -> dict[str, float]:
    keys = (f"{_KEYS}:notices", f"{_KEYS}:notices:said")
    notices = sum(store.memory_usage(key, samples=0) or 0 for key in keys)
    return {
        **{name: processes.heap(pid) for name, pid in pids.items() if name != "resource tracker"},
        "Redis's data without notices": (store.info("memory")["used_memory"] - notices) / 1e6,
        _NOTICES: notices / 1e6,
    }
