"""Backfill in simulated time, through the real scheduler, alike on any machine.

python -m benchmarks.policies [--seeds N] [--plots FOLDER]
"""

import argparse
import random
import statistics
from collections import deque
from pathlib import Path

from msgspec.structs import replace

from podyard.settings.schema import Settings
from podyard.settings.shares import BackfillSettings
from podyard.simulator.timeline import RUNS_FOR, Timeline
from tests.builders import node, pod

NODES, CORES = 16, 16
MILLICORES = NODES * CORES * 1000
MINUTE, HOUR = 60, 3600
ORIGIN = 1_800_000_000
DAY = 24 * HOUR
LOADS = 0.7, 0.85, 1.0  # the work that arrives in a day, over what the cluster could do in one


class Fifo(Timeline):
    """Strict order: the scheduler is shown no job until all before it have started."""

    def __init__(self, *arguments):
        self._outside = deque()
        super().__init__(*arguments)

    def _arrive(self, pod):
        self._outside.append(pod)

    def _decide(self):
        super()._decide()
        while self._outside and not self.scheduler.view.pending:
            job = job_of(self._outside[0])
            while self._outside and job_of(self._outside[0]) == job:
                self.scheduler.observe(self._outside.popleft())
            super()._decide()


POLICIES = {
    "greedy": (Timeline, BackfillSettings(max_share=0)),
    "strict FIFO": (Fifo, BackfillSettings(max_share=0)),
    "backfill": (Timeline, BackfillSettings()),
}


def job_of(pod):
    return pod.name.partition(".")[0]


def job(name, at, cores, takes, limit, members=1, namespace="default"):
    annotations = {"podyard/time-limit": f"{limit}s", RUNS_FOR: f"{takes}s"}
    metadata = {"namespace": namespace, "annotations": annotations}
    if members > 1:
        metadata["labels"] = {"podyard/gang": name}
        annotations["podyard/min-members"] = str(members)
    made = (
        pod(f"{name}.{i}", str(cores), metadata=metadata, restartPolicy="Never")
        for i in range(members)
    )
    return [replace(each, created=ORIGIN + at) for each in made]


def busy_day(load, seed):
    """One job in 25 is big: 1, 2 or 4 whole nodes. Limits are up to twice the real time."""
    rng = random.Random(seed)
    jobs, work = [], 0
    while work < load * NODES * CORES * DAY:
        if rng.random() < 0.04:
            kind, cores, members, minutes = (
                "big",
                CORES,
                rng.choice((1, 2, 4)),
                rng.uniform(30, 120),
            )
        else:
            kind, cores, members, minutes = (
                "small",
                rng.choice((1, 2, 4)),
                1,
                2 * 60 ** rng.random(),
            )
        takes = round(minutes * MINUTE)
        work += cores * members * takes
        limit = round(takes * rng.uniform(1, 2))
        jobs.append((rng.randrange(DAY), kind, cores, takes, limit, members))
    return [
        each
        for number, (at, kind, *size) in enumerate(sorted(jobs))
        for each in job(f"{kind}-{number}", at, *size)
    ]


def play(kind, settings, pods, hours=float("inf")):
    nodes = [node(f"node-{i:02}", str(CORES)) for i in range(NODES)]
    timeline = kind(settings, [*nodes, *pods], ORIGIN, {}, {})
    timeline.play(ORIGIN + hours * HOUR)
    return timeline


def part_of_cpu(timeline, start, end, namespace="default"):
    return timeline.use(ORIGIN + start, ORIGIN + end)[namespace]["cpu"] / MILLICORES


def waits(timeline, kind):
    """Of each job: when it arrived and how long it waited, in hours."""
    runs = {job_of(run.pod): run for run in timeline.runs.values()}
    return [
        ((run.arrived - ORIGIN) / HOUR, (run.started - run.arrived) / HOUR)
        for name, run in runs.items()
        if name.startswith(kind)
    ]


def compare(load, seed):
    pods = busy_day(load, seed)
    played = {
        name: play(kind, Settings(backfill=backfill), pods)
        for name, (kind, backfill) in POLICIES.items()
    }
    greedy = part_of_cpu(played["greedy"], 0, DAY)
    for name, timeline in played.items():
        use = part_of_cpu(timeline, 0, DAY)
        worst = max(wait for _, wait in waits(timeline, "big"))
        small = statistics.fmean(wait for _, wait in waits(timeline, "small"))
        print(
            f"{load:4.0%}{seed:6}  {name:12}{worst:14.2f} h{small:15.2f} h"
            f"{use:8.1%}{use / greedy:11.1%}"
        )
    return played


def plot(folder, played):
    from matplotlib import rcParams
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    figure = Figure((9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    for name, timeline in played.items():
        left.plot(*zip(*waits(timeline, "big"), strict=True), ".", label=name)
        right.bar_label(right.bar(name, part_of_cpu(timeline, 0, DAY)), fmt="{:.1%}")
    left.set(title="How long each big job waited", xlabel="arrival (hour)", ylabel="hours")
    left.legend(frameon=False)
    right.set(title="CPUs in use over the day", ylim=(0, 1.05))
    right.yaxis.set_major_formatter(PercentFormatter(1))
    figure.savefig(folder / "backfill.png", dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="of seed 1; needs matplotlib")
    arguments = parser.parse_args()
    seeds = range(1, arguments.seeds + 1)
    print("load  seed  policy       big: worst wait  small: mean wait     use  of greedy")
    played = {(load, seed): compare(load, seed) for load in LOADS for seed in seeds}
    if arguments.plots:
        plot(arguments.plots, played[LOADS[-1], 1])


if __name__ == "__main__":
    main()
