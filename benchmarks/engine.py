"""The scheduler alone: decisions a second, and what it strands of the Alibaba GPU trace.

python -m benchmarks.engine [--nodes N] [--pods N] [--alibaba FOLDER]
"""

import argparse
import statistics
import time
from pathlib import Path

from benchmarks import alibaba
from podyard.collector import collect_seldom
from tests.builders import node, pod
from tests.pure.yard import HOST, affinity, scheduler_with, selecting, settle, spread

GPU = "nvidia.com/gpu"
APPS = 10
PARKED = 10_000
ALIBABA_PODS = 6525  # these ask for 95% of the trace's GPUs


def plain(i, memory="1Gi", **fields):
    return pod(f"pod-{i}", "500m", requests={"memory": memory}, labels=app(i), **fields)


def app(i):
    return {"app": f"app-{i % APPS}"}


WORKLOADS = {
    "plain": plain,
    "spread over 3 zones": lambda i: plain(i, **spread(app(i), "zone")),
    "anti-affine by host": lambda i: plain(i, **affinity(apart=[selecting(app(i), HOST)])),
    "no two alike": lambda i: plain(i, memory=f"{2**20 + i}Ki"),
}


def rate(nodes, pods, parked=(), runs=3):
    """Return the pods taken in and placed a second, as the median of some runs."""
    collect_seldom()  # as the daemon does
    rates = []
    for _ in range(runs):
        scheduler = scheduler_with(nodes, parked)
        settle(scheduler)
        started = time.process_time()
        for each in pods:
            scheduler.observe(each)
        placed = settle(scheduler)
        rates.append(len(pods) / (time.process_time() - started))
        if len(placed) != len(pods):
            raise RuntimeError(f"only {len(placed)} of {len(pods)} pods were placed")
    return statistics.median(rates)


def zoned_nodes(count):
    return [node(f"node-{i}", "16", labels={"zone": f"z{i % 3}"}) for i in range(count)]


def measure_rates(node_count, pod_count):
    nodes = zoned_nodes(node_count)
    for name, make in WORKLOADS.items():
        print(f"{name:32}{rate(nodes, [make(i) for i in range(pod_count)]):10,.0f} pods/s")
    parked = [pod(f"large-{i}", f"{17000 + i}m") for i in range(PARKED)]
    beside = rate(nodes, [plain(i) for i in range(pod_count)], parked)
    print(f"{f'plain, beside {PARKED:,} parked':32}{beside:10,.0f} pods/s")


def measure_stranding(folder):
    def amounts(row, gpus):
        return {"memory": f"{row['memory_mib']}Mi", GPU: row[gpus]}

    nodes = [
        node(row["sn"], f"{row['cpu_milli']}m", allocatable=amounts(row, "gpu"))
        for row in alibaba.rows(folder, alibaba.NODES)
    ]
    trace = alibaba.rows(folder, alibaba.PODS)
    for count in (ALIBABA_PODS, len(trace)):
        gpus = {row["name"]: int(row["num_gpu"]) for row in trace[:count]}
        pods = [
            pod(row["name"], f"{row['cpu_milli']}m", requests=amounts(row, "num_gpu"))
            for row in trace[:count]
        ]
        placed = settle(scheduler_with(nodes, pods))
        multi = {name for name in gpus if gpus[name] > 1}
        print(
            f"Alibaba, first {count:,} pods: {len(multi - placed.keys())} of {len(multi)} "
            f"multi-GPU pods stranded, {count - len(placed):,} pods in all; "
            f"{sum(map(gpus.get, placed)):,} GPUs placed, "
            f"of {sum(each.allocatable.get(GPU, 0) for each in nodes):,}; "
            f"{sum(not gpus[name] for name in gpus.keys() - placed.keys())} pods with no GPU left"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--alibaba", type=Path, metavar="FOLDER", help="measure the trace instead")
    arguments = parser.parse_args()
    if arguments.alibaba:
        measure_stranding(arguments.alibaba)
    else:
        measure_rates(arguments.nodes, arguments.pods)


if __name__ == "__main__":
    main()
