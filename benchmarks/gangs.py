"""How long one gang takes to decide, and how often the search misses what brute force finds.

python -m benchmarks.gangs [--nodes N] [--members N] [--cases N]
"""

import argparse
import statistics
import time

from tests.builders import node, pod
from tests.pure.yard import HOST, affinity, member_of, scheduler_with, selecting, settle, spread
from tests.random_gangs import compare

GPU = "nvidia.com/gpu"
ROLE = {"role": "worker"}


def workloads(size):
    def gang(cpu=lambda i: "2", gpus=1, topology=None, count=size, **fields):
        metadata = member_of("train", count, topology, **ROLE)
        return [
            pod(f"w-{i}", cpu(i), requests={GPU: str(gpus)}, metadata=metadata, **fields)
            for i in range(count)
        ]

    def in_roles():
        metadata = member_of("train", size)
        metadata["annotations"]["podyard/min-role-members"] = f"a={size // 2},b={size // 2}"
        return [
            pod(
                f"{role}-{i}",
                requests={GPU: "1"},
                metadata=metadata | {"labels": metadata["labels"] | {"podyard/role": role}},
            )
            for role, count in (("a", size), ("b", size // 2))
            for i in range(count)
        ]

    return {
        "8 to a node": gang(),
        "a node each": gang(gpus=8),
        "in two roles": in_roles(),
        "of 10 sizes": gang(cpu=lambda i: str(1 + i % 10)),
        "anti-affine by host": gang(**affinity(apart=[selecting(ROLE, HOST)])),
        "spread over 3 zones": gang(**spread(ROLE, "zone")),
        "in one zone": gang(gpus=8, topology="zone"),
        "too large for one rack": gang(gpus=8, topology="rack"),
        # The sums allow it, so the search runs to its bound.
        "60 that cannot be packed": gang(
            lambda i: str(33 + i % 10), count=60, nodeSelector={"rack": "0"}
        ),
        "urgent, preempting": gang(gpus=8, priority=9),
    }


def decision(nodes, running, members):
    """Return the milliseconds from the last member's arrival to the allocations, and how many."""
    times = []
    for _ in range(5):
        scheduler = scheduler_with(nodes, [*running, pod("earlier", "100m"), *members[:-1]])
        settle(scheduler)  # as in a daemon, the columns for the nodes are there already
        started = time.process_time()
        scheduler.observe(members[-1])
        while (allocations := scheduler.schedule_one()) == []:  # a long search takes steps
            pass
        times.append((time.process_time() - started) * 1000)
    return statistics.median(times), len(allocations or ())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--members", type=int, default=1000)
    parser.add_argument("--cases", type=int, default=10_000)
    arguments = parser.parse_args()
    nodes = [
        node(
            f"n{i}", "64", allocatable={GPU: "8"}, labels={"zone": f"{i % 3}", "rack": f"{i // 40}"}
        )
        for i in range(arguments.nodes)
    ]
    busy = [pod(f"on-{each.name}", requests={GPU: "8"}, nodeName=each.name) for each in nodes]
    for name, members in workloads(arguments.members).items():
        milliseconds, placed = decision(nodes, busy if members[0].priority else [], members)
        print(f"{name:26}{milliseconds:8.0f} ms{placed:8,} placed")
    for what, with_roles in (("gangs", False), ("gangs with role minimums", True)):
        possible, missed = compare(range(arguments.cases), with_roles)
        print(
            f"Of {arguments.cases:,} small random {what}, brute force can place {possible:,}; "
            f"the search missed {len(missed)} ({len(missed) / max(possible, 1):.2%})."
        )


if __name__ == "__main__":
    main()
