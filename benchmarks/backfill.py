"""podyard's backfill against EASY's, on one node that has all the processors of a log.

python -m benchmarks.backfill [--log FILE.swf] [--jobs N] [--seeds N] [--depth N ...]
                               [--side-by-side N ...] [--node-cpus N] [--shape NAME ...]
                               [--load PART] [--processors N]

Without a log it plays made-up ones of several shapes. Ratios to EASY's are in brackets.
With `--node-cpus` there are many nodes, and large jobs are gangs. `--depth` tries values of
`backfill.depth`, and `--side-by-side` other numbers of reservations for when that is unset.
"""

import argparse
import math
import statistics
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks import easy
from podyard.collector import collect_seldom
from podyard.manifests import swf
from podyard.scheduler.actions import reserve
from podyard.settings.schema import Settings
from podyard.settings.shares import BackfillSettings
from podyard.simulator.timeline import Timeline
from tests.builders import node

ORIGIN = 1_800_000_000


def podyards_starts(jobs, processors, node_cpus, depth=None, side_by_side=reserve.SIDE_BY_SIDE):
    cpus = node_cpus or processors
    room = {"pods": str(cpus)}
    nodes = [node(f"node-{n}", str(cpus), allocatable=room) for n in range(processors // cpus)]
    pods = swf.Log("log", jobs).pods(ORIGIN, cpus, "podyard", "default")
    settings = Settings(backfill=BackfillSettings(depth=depth))
    with patch.object(reserve, "SIDE_BY_SIDE", side_by_side):
        timeline = Timeline(settings, [*nodes, *pods], ORIGIN, {}, {})
    timeline.play()
    firsts = (timeline.runs[f"Log/{index}/0"] for index in range(len(jobs)))
    return [run.started - ORIGIN + jobs[0].submitted for run in firsts]


def figures(jobs, starts):
    """Return the mean wait, the mean bounded slowdown, the worst wait, and wide jobs' mean wait."""
    waits = [start - job.submitted for job, start in zip(jobs, starts, strict=True)]
    runs = zip(waits, map(easy.run_time, jobs), strict=True)
    slowdowns = (max(1, (wait + run) / max(run, 10)) for wait, run in runs)
    least = statistics.quantiles([job.processors for job in jobs], n=10)[-1]
    wide = (wait for job, wait in zip(jobs, waits, strict=True) if job.processors >= least)
    return statistics.fmean(waits), statistics.fmean(slowdowns), max(waits), statistics.fmean(wide)


def compare(name, logs, processors, options):
    def mean_figures(play):
        each = [figures(jobs, play(jobs, processors)) for jobs in logs]
        return [statistics.fmean(column) for column in zip(*each, strict=True)]

    def row(policy, found, cpu=""):
        wait, slowdown, worst, wide = found
        shown = f"{wait:,.0f} s", f"{slowdown:.1f}", f"{worst / 3600:.1f} h", f"{wide:,.0f} s"
        cells = (
            f"{text} ({own / (of or math.nan):.2f})"
            for text, own, of in zip(shown, found, base, strict=True)
        )
        print("|", " | ".join([name, policy, *cells, cpu]), "|", flush=True)

    row("EASY", base := mean_figures(easy.starts))
    policies = {f"{n} side by side": {"side_by_side": n} for n in options.side_by_side}
    policies |= {f"depth {n}": {"depth": n} for n in options.depth}
    for policy, chosen in (policies or {"default": {}}).items():
        began = time.process_time()
        play = partial(podyards_starts, node_cpus=options.node_cpus, **chosen)
        row(policy, mean_figures(play), f"{time.process_time() - began:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, help="a file in the Standard Workload Format")
    parser.add_argument("--jobs", type=int, help="all of a log, or 3000 of a made-up one")
    parser.add_argument("--seeds", type=int, default=3, help="of each made-up log")
    parser.add_argument("--load", type=float, default=0.75, help="of each made-up log")
    parser.add_argument("--processors", type=int, default=128, help="of each made-up log")
    parser.add_argument("--depth", type=int, nargs="+", default=[])
    parser.add_argument("--side-by-side", type=int, nargs="+", default=[])
    parser.add_argument("--shape", nargs="+", choices=easy.SHAPES, default=easy.SHAPES)
    parser.add_argument("--node-cpus", type=int, help="the processors of one node")
    options = parser.parse_args()
    collect_seldom()
    print("| Log | Policy | Mean wait | Bounded slowdown | Worst wait | Widest tenth | CPU |")
    print("|" + "---|" * 7)
    if options.log:
        log = swf.read(options.log.name, options.log.read_text(), [])
        size = log.header.get("maxprocs") or log.header["maxnodes"]
        jobs = sorted(log.jobs, key=lambda job: job.submitted)
        jobs = [job for job in jobs if job.limit > 0 and job.processors <= size][: options.jobs]
        compare(options.log.stem, [jobs], size, options)
        return
    size = options.processors
    for shape in options.shape:
        logs = [
            easy.made_up(shape, options.jobs or 3000, seed, size, options.load)
            for seed in range(options.seeds)
        ]
        compare(shape, logs, size, options)


if __name__ == "__main__":
    main()
