"""A simulated week of mixed training jobs, with and without each feature of topology.

python -m benchmarks.training_week [--nodes N] [--days N] [--load F] [--seeds N] [--only PATTERN]

The jobs are synthetic. A job runs as long anywhere, so a tight placement saves no time. A job that
is moved has no checkpoint, and starts again from the beginning.
"""

import argparse
import math
import random
import re
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from podyard.model import job as batch
from podyard.model.workload import MOVABLE
from podyard.settings.schema import Settings
from podyard.simulator.timeline import RUNS_FOR, Timeline
from tests.builders import pod
from tests.racks import BLOCK, GPU, RACK, ZONE, gpu_nodes

HOUR, ORIGIN = 3600, 1_800_000_000
PER_NODE, PER_RACK, RACKS_PER_BLOCK = 8, 8, 4
SIZES = {1: 40, 2: 14, 4: 14, 8: 14, 16: 8, 32: 6, 64: 3, 128: 1}  # GPUs, and jobs in a hundred


class Job(NamedTuple):
    name: str
    arrives: float
    gpus: int
    runs: int
    limit: int

    @property
    def nodes(self):
        return math.ceil(self.gpus / PER_NODE)


@dataclass(frozen=True)
class Column:
    """What the users ask for, as annotations on their pods, and the settings."""

    on_gangs: dict = field(default_factory=dict)  # that a rack could hold
    on_larger_gangs: dict = field(default_factory=dict)
    on_small_jobs: dict = field(default_factory=dict)  # of less than a node
    settings: dict = field(default_factory=dict)


PREFER, REQUIRE = {"podyard/prefer-topology": RACK}, {"podyard/same-topology": RACK}
COLUMNS = {
    "no topology": Column(),
    "preferred": Column(PREFER, PREFER),
    "required": Column(REQUIRE, PREFER),
    "moving": Column(on_small_jobs={MOVABLE: "true"}),
    "required+moving": Column(REQUIRE, PREFER, {MOVABLE: "true"}),
}


def jobs_of(seed, nodes, days, load):
    """Return jobs that arrive at random, at the rate that asks for this part of the GPUs."""
    rng, jobs, asked = random.Random(seed), [], 0
    while asked < load * nodes * PER_NODE * days * 24 * HOUR:
        (gpus,) = rng.choices(list(SIZES), list(SIZES.values()))
        median = (2 if gpus <= PER_NODE else 4) * HOUR
        runs = round(min(max(rng.lognormvariate(math.log(median), 1.1), 120), 48 * HOUR))
        arrives = ORIGIN + rng.randrange(round(days * 24 * HOUR))
        jobs.append(Job(f"job-{len(jobs)}", arrives, gpus, runs, round(runs * rng.uniform(1, 3))))
        asked += gpus * runs
    return sorted(jobs, key=lambda job: job.arrives)


def pods_of(job, column):
    labels, annotations = {"job": job.name}, {RUNS_FOR: f"{job.runs}s"}
    if job.nodes > 1:
        labels["podyard/gang"] = job.name
        annotations["podyard/min-members"] = str(job.nodes)
        annotations |= column.on_gangs if job.nodes <= PER_RACK else column.on_larger_gangs
    elif job.gpus < PER_NODE:
        annotations |= column.on_small_jobs
    kind = "TrainJob" if job.nodes > 1 else "Job"
    owner = {"kind": kind, "name": job.name, "uid": job.name, "controller": True}
    metadata = {"labels": labels, "annotations": annotations, "ownerReferences": [owner]}
    gpus = min(job.gpus, PER_NODE)
    fields = {"requests": {GPU: str(gpus)}, "activeDeadlineSeconds": job.limit}
    for n in range(job.nodes):
        made = pod(f"{job.name}-{n}", str(8 * gpus), metadata=metadata, **fields)
        yield replace(made, created=job.arrives)


def stranded(runs, nodes, end):
    """Return the mean GPUs in use, and free while a job waits: on partly used nodes, and in all."""
    changes = defaultdict(list)  # by time: a node or None for the queue, and an amount
    for run in runs:
        gpus = dict(run.pod.shape.requests)[GPU]
        changes[run.arrived].append((None, 1))
        changes[run.started] += [(None, -1), (run.node, gpus)]
        changes[run.ended].append((run.node, -gpus))
    used, totals, before = Counter(), [0, 0, 0], ORIGIN
    for time in (*sorted(time for time in changes if time < end), end):
        on_nodes = [gpus for node, gpus in used.items() if node and gpus]
        free = len(on_nodes) * PER_NODE - sum(on_nodes), nodes * PER_NODE - sum(on_nodes)
        amounts = sum(on_nodes), *(each * bool(used[None]) for each in free)
        totals = [
            total + each * (time - before) for total, each in zip(totals, amounts, strict=True)
        ]
        for node, amount in changes.get(time, ()):
            used[node] += amount
        before = time
    return [total / (end - ORIGIN) for total in totals]


def figures(column, jobs, node_count, days):
    nodes = gpu_nodes(node_count, PER_RACK, RACKS_PER_BLOCK)
    rack_of = {each.name: tuple(map(each.labels.get, (ZONE, BLOCK, RACK))) for each in nodes}
    pods = [each for job in jobs for each in pods_of(job, column)]
    owners = [batch.Job(job.name, "default", job.name, 1) for job in jobs if job.nodes == 1]
    timeline = Timeline(Settings(**column.settings), [*nodes, *owners, *pods], ORIGIN, {}, {})
    timeline.play()
    runs, by_job = list(timeline.runs.values()), defaultdict(list)
    assert all(run.ended is not None for run in runs), "a pod never ran"
    for run in runs:
        by_job[run.pod.labels["job"]].append(run)
    gangs = [job for job in jobs if 1 < job.nodes <= PER_RACK]
    racks = {job: len({rack_of[run.node] for run in by_job[job.name]}) for job in jobs}
    used, on_partly_used, free = stranded(runs, node_count, ORIGIN + days * 24 * HOUR)

    def mean_wait(some):
        waits = (min(run.started for run in by_job[job.name]) - job.arrives for job in some)
        return statistics.mean(waits) / 60

    evicted = [run for run in runs if run.reason]
    lost = sum(dict(r.pod.shape.requests)[GPU] * (r.ended - r.started) for r in evicted)
    several = [job for job in jobs if job.nodes > 1]
    return {
        "multi-node jobs in one rack, %": 100 * statistics.mean(racks[j] == 1 for j in several),
        "  of those that a rack holds, %": 100 * statistics.mean(racks[j] == 1 for j in gangs),
        "racks per multi-node job": statistics.mean(racks[job] for job in several),
        "GPUs in use": used,
        "GPUs free while a job waits": free,
        "  stranded on partly used nodes": on_partly_used,
        "mean wait, multi-node, minutes": mean_wait(several),
        "mean wait, others, minutes": mean_wait(job for job in jobs if job.nodes == 1),
        "pods evicted": len(evicted),
        "  GPU-hours of their work lost": lost / HOUR,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--load", type=float, default=0.9)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern for the names of the columns")
    given = parser.parse_args()
    weeks = [jobs_of(seed, given.nodes, given.days, given.load) for seed in range(given.seeds)]
    results = {
        name: [figures(column, jobs, given.nodes, given.days) for jobs in weeks]
        for name, column in COLUMNS.items()
        if re.search(given.only, name)
    }
    print(f"The mean of {len(weeks)} runs of about {len(weeks[0]):,} jobs on {given.nodes} nodes")
    print(" " * 34 + "".join(f"{name:>16}" for name in results))
    for row in next(iter(results.values()))[0]:
        means = (statistics.mean(each[row] for each in runs) for runs in results.values())
        print(f"{row:34}" + "".join(f"{mean:16.1f}" for mean in means))


if __name__ == "__main__":
    main()
