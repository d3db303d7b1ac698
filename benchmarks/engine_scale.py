"""The scheduler alone at scale: a changed node, a growing backlog, and a very large cluster.

python -m benchmarks.engine_scale node [--nodes 5000] [--pods 10000]
python -m benchmarks.engine_scale growth [--pods 1000]
python -m benchmarks.engine_scale large [--nodes 30000] [--pods 1000000]

All measure CPU time. A step is one call that the daemon's loop makes to the scheduler.
"""

import argparse
import resource
import statistics
import time
from collections import deque
from itertools import pairwise

from msgspec.structs import replace

from benchmarks.engine import app, plain, zoned_nodes
from podyard.collector import collect_seldom
from podyard.settings.shares import Share
from tests.builders import node, pod
from tests.pure.yard import BATCH, HOST, affinity, member_of, scheduler_with, selecting, settle

TAINT = {"key": "ailing", "effect": "NoSchedule"}
GANG, HOUR = 4, 3600


def steps_after(command, item, scheduler):
    """Give the command, and return the seconds of each step until nothing is left to try."""
    times = [time.process_time()]
    command(item)
    times.append(time.process_time())
    while scheduler.schedule_one() is not None:
        times.append(time.process_time())
    times.append(time.process_time())
    return [after - before for before, after in pairwise(times)]


def node_changes(node_count, pod_count):
    """Change one node at a time, in a full cluster in which unlike pods are parked."""
    nodes = zoned_nodes(node_count)
    like = replace(
        pod("running", "16", restartPolicy="Never", activeDeadlineSeconds=2 * HOUR), started=0.0
    )
    running = [replace(like, uid=n.name, name=n.name, node=n.name) for n in nodes]
    backlogs = {"too large": 17_000, "waiting for room": 6000}
    changes = {
        "a label": lambda name: node(name, "16", labels={"zone": "z0", "new": "label"}),
        "a taint": lambda name: node(name, "16", labels={"zone": "z0"}, taints=[TAINT]),
        "a new node": lambda name: node(f"new-{name}", "16", labels={"zone": "z0"}),
    }
    for backlog, least in backlogs.items():
        parked = [pod(f"pod-{i}", f"{least + i}m") for i in range(pod_count)]
        scheduler = scheduler_with(nodes, running + parked)
        settle(scheduler)
        if least < 16_000:  # they could run, so they get reservations
            scheduler.set_time(HOUR)
            settle(scheduler)
        for number, (change, make) in enumerate(changes.items()):
            changed = [make(each.name) for each in nodes[15 * number : 15 * number + 15 : 3]]
            runs = [steps_after(scheduler.observe, each, scheduler) for each in changed]
            print(
                f"{pod_count:,} {backlog}, {change}: {1e3 * statistics.median(map(sum, runs)):.1f} "
                f"ms in all; the longest step took {1e3 * max(map(max, runs)):.1f} ms",
                flush=True,
            )


def apart_by_own_key(i):
    labels = {f"group-{i // 5}": "yes"}
    return pod(f"pod-{i}", "1", labels=labels, **affinity(apart=[selecting(labels, HOST)]))


def of_a_user(i):
    owner = {"namespace": "institute", "annotations": {"podyard/user": f"user-{i // 2}"}}
    return pod(f"pod-{i}", "1", metadata=owner)


def member(i, cpu="1", **fields):
    return pod(f"pod-{i}", cpu, metadata=member_of(f"gang-{i // GANG}", GANG), **fields)


BACKLOGS = {
    "alike": lambda i: pod(f"pod-{i}", "1"),
    "unlike pods": lambda i: pod(f"pod-{i}", "1", requests={"memory": f"{2**10 + i}Ki"}),
    "a namespace for two pods": lambda i: pod(
        f"pod-{i}", "1", metadata={"namespace": f"n{i // 2}"}
    ),
    "a user for two pods, under a guarantee": of_a_user,
    "alike gangs": member,
    "unlike gangs": lambda i: member(i, requests={"memory": f"{2**10 + i // GANG}Ki"}),
    "half the gangs never fit": lambda i: member(i, "1" if i // GANG % 2 else f"{5000 + i}m"),
    "anti-affinity, a key for five pods": apart_by_own_key,
}


def drain(pods):
    """Return the seconds that the pods take to pass through ten nodes, ending one at a time."""
    owed = pods[0].namespace == "institute"
    shares = {"institute": Share(guarantee={"cpu": "8"})} if owed else {}
    scheduler = scheduler_with([node(f"n{i}", "4") for i in range(10)], shares=shares)
    scheduler.set_time(HOUR)  # so the pods have waited long enough for reservations
    running = deque()
    began = time.process_time()
    for each in pods:
        scheduler.observe(each)
    while True:
        for decision in iter(scheduler.schedule_one, None):
            for allocation in decision:
                running.append(replace(allocation.pod, node=allocation.node, phase="Running"))
                scheduler.observe(running[-1])
        if not running:
            break
        scheduler.observe(replace(running.popleft(), phase="Succeeded"))
    if any(dict(each.shape.requests)["cpu"] <= 4000 for each in scheduler.view.pending.values()):
        raise RuntimeError("a pod that fits was left waiting")
    return time.process_time() - began


def place_at_once(pods):
    """Return the seconds that the pods take to be placed on nodes that have room for them all."""
    scheduler, began = scheduler_with(zoned_nodes(len(pods) // 5)), time.process_time()
    for each in pods:
        scheduler.observe(each)
    settle(scheduler)
    return time.process_time() - began


def pile_up(pods):
    """Return the seconds that the pods take to be tried as they come, on five nodes."""
    scheduler, began = scheduler_with(zoned_nodes(5)), time.process_time()
    for each in pods:
        scheduler.observe(each)
        settle(scheduler)
    return time.process_time() - began


def growth(pod_count):
    """Drain a backlog, and then one five times as long."""
    print(f"| Backlog | {pod_count} pods | {5 * pod_count} pods | Ratio |\n|---|---|---|---|")
    shapes = [(name, make, drain) for name, make in BACKLOGS.items()]
    shapes.append(("the same, placed at once", apart_by_own_key, place_at_once))
    shapes.append(("the same, piling up", apart_by_own_key, pile_up))
    for name, make, run in shapes:
        short, long = (run(list(map(make, range(n)))) for n in (pod_count, 5 * pod_count))
        print(f"| {name} | {short:.2f} s | {long:.2f} s | {long / short:.1f} |", flush=True)


def fill(node_count, pod_count):
    """Take in all the pods, place them and see them bound.

    Return the rate, the longest time to take in a hundred pods, and the longest step after that.
    """
    like = [plain(i) for i in range(10)]
    nodes = [node(f"node-{i}", "32", allocatable={"memory": "64Gi"}) for i in range(node_count)]
    scheduler, longest = scheduler_with(nodes), 0
    began, intake = time.process_time(), []
    for i in range(pod_count):
        if i % 100 == 0:
            intake.append(time.process_time())
        # Decoding is not timed, so this copies a pod, with its own parts as a decoded one has.
        each, names = like[i % len(like)], {"uid": f"{i:036}", "name": f"pod-{i}"}
        own = {"labels": app(i), "workload": replace(each.workload, **names), "version": i}
        scheduler.observe(replace(each, **names, **own))
    while True:
        step = time.process_time()
        if (decision := scheduler.schedule_one(BATCH)) is None:
            break
        for allocation in decision:
            scheduler.observe(replace(allocation.pod, node=allocation.node))
        longest = max(longest, time.process_time() - step)
    if len(scheduler.view.bound) != pod_count:
        raise RuntimeError("not every pod was placed")
    slowest = max(after - before for before, after in pairwise(intake))
    return pod_count / (time.process_time() - began), slowest, longest


def large(node_count, pod_count):
    usual = statistics.median(fill(5000, 5000)[0] for _ in range(3))
    rate, intake, longest = fill(node_count, pod_count)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{node_count:,} nodes and {pod_count:,} pods: {rate:,.0f} pods/s, {rate / usual:.0%} of "
        f"the rate with 5,000 of each; {peak:.2f} GiB; the longest step took {1e3 * longest:.0f} ms"
        f", and the slowest hundred pods {1e3 * intake:.0f} ms to take in"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["node", "growth", "large"])
    parser.add_argument("--nodes", type=int)
    parser.add_argument("--pods", type=int)
    options = parser.parse_args()
    collect_seldom()  # as the daemon does
    if options.part == "node":
        node_changes(options.nodes or 5000, options.pods or 10_000)
    elif options.part == "growth":
        growth(options.pods or 1000)
    else:
        large(options.nodes or 30_000, options.pods or 1_000_000)


if __name__ == "__main__":
    main()
