"""What planning costs: the longest step in a large cluster, and the growth of an unlike backlog.

python -m benchmarks.backfill_scale steps [--nodes 5000] [--seconds 60]
python -m benchmarks.backfill_scale growth [--pods 400]

Both measure CPU time. A step is one call that the daemon's loop makes to the scheduler.
"""

import argparse
import random
import time
from collections import defaultdict

from msgspec.structs import replace

from podyard.collector import collect_seldom
from podyard.model.lifetime import Lifetime
from podyard.scheduler.scheduler import Scheduler
from podyard.settings.schema import Settings
from podyard.simulator.timeline import RUNS_FOR, Timeline
from podyard.text import timestamp
from tests.builders import node, pod

NOW, HOUR = 1_800_000_000, 3600


def task(name, cpu="1", limit=600, memory=1024, namespace="default", gang=None, **annotations):
    metadata = {"namespace": namespace, "creationTimestamp": timestamp(NOW - HOUR)}
    if gang:
        metadata["labels"], annotations["podyard/min-members"] = {"podyard/gang": gang[0]}, gang[1]
    return pod(
        name,
        cpu,
        requests={"memory": f"{memory}Mi"},
        metadata=metadata | {"annotations": annotations},
        restartPolicy="Never",
        activeDeadlineSeconds=limit,
    )


def large_cluster(nodes, rng):
    """Yield full nodes of 16 timed pods each, and twice as many waiting pods as there are nodes."""
    like = task("running")
    for number in range(nodes):
        name = f"node-{number}"
        yield node(name, "16", allocatable={"memory": "64Gi"}, labels={"rack": str(number // 40)})
        for slot in range(16):
            lifetime = Lifetime(True, rng.randint(60, 24 * HOUR), None, NOW)
            uid = f"{name}-{slot}"
            yield replace(like, uid=uid, name=uid, node=name, started=NOW, lifetime=lifetime)
    in_one_rack = {"podyard/same-topology": "rack"}
    gangs = [("huge", nodes // 2, {}), ("racked", 32, in_one_rack), ("small", 8, {})]
    for name, size, marks in gangs:
        for member in range(size):
            yield task(f"{name}-{member}", "16", HOUR, gang=(name, str(size)), **marks)
    for number in range(2 * nodes - sum(size for _, size, _ in gangs)):
        cpu, limit = str(rng.choice([1, 2, 4, 8, 16])), 300 * rng.randint(1, 100)
        yield task(f"waiting-{number}", cpu, limit, namespace=f"team-{number % 20}")


def steps(nodes, seconds):
    """Drive the scheduler as the daemon does, while 20 pods a second end early."""
    rng, scheduler = random.Random(1), Scheduler(Settings(), time.process_time)
    scheduler.set_time(now := NOW)
    for item in large_cluster(nodes, rng):
        scheduler.observe(item)
    view, took = scheduler.view, defaultdict(list)
    ending = rng.sample(list(view.bound.values()), min(20 * seconds, len(view.bound)))

    def timed(call, *arguments):
        nonlocal now
        began = time.process_time()
        result = call(*arguments)
        took[call.__name__].append(time.process_time() - began)
        now += took[call.__name__][-1]
        return result

    placed, first_forecast = 0, None
    while now < NOW + seconds:
        while ending and len(ending) > 20 * (NOW + seconds - now):
            scheduler.forget(ending.pop())
        due, slice_ends = timed(scheduler.tick, now), now + 0.02
        while now < slice_ends and (decision := timed(scheduler.schedule_one)) is not None:
            for each in decision:
                scheduler.observe(replace(each.pod, node=each.node, started=now))
                placed += 1
        if now < slice_ends:
            now = max(now, min(due or now + 0.05, now + 0.05))
        if first_forecast is None and view.forecast.starts:
            first_forecast = now - NOW
    print(
        f"{nodes} nodes, {len(view.bound)} pods bound, {len(view.pending)} waiting, {placed} placed"
    )
    widths = [len(each.amounts) for each in view.reservations]
    print(f"reservations on {widths} nodes; {len(view.forecast.starts)} pods have an estimate")
    print(f"the first estimates came after {first_forecast or float('inf'):.0f} s")
    for name, times in took.items():
        longest = ", ".join(f"{1e3 * each:.0f}" for each in sorted(times)[:-4:-1])
        print(f"{name}: {len(times)} steps in {sum(times):.1f} s; the longest: {longest} ms")


UNLIKE = {
    "alike": lambda n, rng: {},
    "memory": lambda n, rng: {"memory": 100 + n},
    "limits": lambda n, rng: {"limit": 600 + n},
    "CPUs and limits": lambda n, rng: {"cpu": str(rng.randint(1, 4)), "limit": 600 + n},
    "no limits": lambda n, rng: {"memory": 100 + n, "limit": None},
    "a namespace for two pods": lambda n, rng: {"namespace": f"team-{n // 2}"},
}


def growth(pods):
    """Drain a backlog through ten nodes, and then one five times as long."""
    print(f"| Backlog | {pods} pods | {5 * pods} pods | Ratio |\n|---|---|---|---|")
    for name, fields in UNLIKE.items():
        costs = []
        for count in (pods, 5 * pods):
            rng = random.Random(1)
            objects = [node(f"node-{n}", allocatable={"memory": "256Gi"}) for n in range(10)]
            for n in range(count):
                runs_for = {RUNS_FOR: f"{rng.randint(60, 600)}s"}
                objects.append(task(f"pod-{n}", **fields(n, rng), **runs_for))
            timeline, began = Timeline(Settings(), objects, NOW, {}, {}), time.process_time()
            timeline.play()
            costs.append(time.process_time() - began)
            assert not timeline.scheduler.view.pending
        print(
            f"| {name} | {costs[0]:.1f} s | {costs[1]:.1f} s | {costs[1] / costs[0]:.1f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["steps", "growth"])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--pods", type=int, default=400)
    options = parser.parse_args()
    collect_seldom()
    if options.part == "steps":
        steps(options.nodes, options.seconds)
    else:
        growth(options.pods)


if __name__ == "__main__":
    main()
