"""How well and how quickly gangs are placed in racks and blocks.

python -m benchmarks.topology [--nodes N] [--members N] [--cases N]
"""

import argparse
import random
import statistics
import time

from podyard.collector import collect_seldom
from tests.builders import pod
from tests.pure.yard import scheduler_with, settle
from tests.racks import BLOCK, GPU, RACK, ZONE, gang, gpu_nodes
from tests.random_racks import compare


def workloads(size):
    def with_gpus(gpus, required=None, **fields):
        return gang(size, required, RACK, requests={GPU: str(gpus)}, **fields)

    return {
        "8 to a node, in one zone": with_gpus(1, ZONE),
        "a node each": with_gpus(8),
        "too large for one block": with_gpus(8, BLOCK),
    }


def decision(nodes, running, members):
    """Return the CPU milliseconds of each step from the last member's arrival, and the places."""
    scheduler = scheduler_with(nodes, [*running, *gang(2, None, RACK, "earlier"), *members[:-1]])
    settle(scheduler)  # as in a daemon, the columns for the nodes are there already
    steps, allocations, started = [], [], time.process_time()
    scheduler.observe(members[-1])
    while allocations == []:
        allocations = scheduler.schedule_one()
        steps.append(-(started - (started := time.process_time())) * 1000)
    return steps, allocations or []


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--members", type=int, default=4096)
    parser.add_argument("--cases", type=int, default=10_000)
    arguments = parser.parse_args()
    collect_seldom()  # as the daemon does
    nodes = gpu_nodes(arguments.nodes)
    racks = {each.name: tuple(map(each.labels.get, (ZONE, BLOCK, RACK))) for each in nodes}
    busy = random.Random(1).sample(nodes, len(nodes) // 10)
    running = [pod(f"on-{each.name}", requests={GPU: "3"}, nodeName=each.name) for each in busy]
    for name, members in workloads(arguments.members).items() if arguments.members else ():
        runs = [decision(nodes, running, members) for _ in range(5)]
        total, longest = (statistics.median(of(steps) for steps, _ in runs) for of in (sum, max))
        steps, placed = runs[0]
        print(
            f"{name:26}{total:5.0f} ms in {len(steps)} steps, the longest {longest:3.0f} ms; "
            f"{len(placed):,} placed in {len({racks[each.node] for each in placed})} racks"
        )
    counts = compare(range(arguments.cases))
    possible, several = counts.pop("possible", 0), counts.pop("in several racks", 0)
    print(f"Of {arguments.cases:,} small random gangs, brute force can place {possible:,}.")
    for what in ("missed", "not at the tightest level"):
        print(f"  {what}: {counts[what]} ({counts[what] / max(possible, 1):.2%})")
    excess = counts["in more racks than needed"]
    print(f"  in more racks than needed: {excess} of the {several} that are in several")


if __name__ == "__main__":
    main()
