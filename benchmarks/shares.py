"""The tree of shares: a simulated week, and what a large tree costs in decisions a second.

python -m benchmarks.shares week [--plot FILE]
python -m benchmarks.shares speed [--nodes N] [--pods N] [--runs N]
"""

import argparse
import random
import statistics
import time
from collections import Counter
from pathlib import Path

from benchmarks.engine import zoned_nodes
from podyard.collector import collect_seldom
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.steps import to_the_end
from podyard.settings.schema import Settings
from podyard.settings.shares import Share
from tests.builders import pod
from tests.pure.institute import HOUR, Institute, gpus, owed
from tests.pure.yard import settle

DAY, STEP = 24 * HOUR, 600
GUARANTEE = 16
SHARES = {"vision": owed(GUARANTEE), "speech": owed(GUARANTEE), "students": Share(caps=gpus(8))}
BUSY = {"vision": (0, 5.5), "speech": (3, 7), "students": (4.5, 7)}  # from which day to which
PERIODS = (0, 3), (3, 3 + STEP / DAY), (3.25, 3.5), (4.25, 4.5), (5, 5.5), (6, 7)
LEVELS = 4, 16, 60, 200, 720  # how many shares each has: 1,000 in all
USERS = 5000


def week():
    """Return the day, GPUs held, past use and evictions at each step. Jobs take 2 to 6 hours."""
    rng, site = random.Random(1), Institute(8, min_run_time=600, shares=SHARES)
    origin, takes, samples = site.now, {}, []
    for step in range(int(7 * DAY / STEP)):
        day, evicted = step * STEP / DAY, len(site.evicted)
        site.now = origin + step * STEP
        site.scheduler.set_time(site.now)
        for each in list(site.view.bound.values()):
            if each.started + takes[each.name] <= site.now:
                site.scheduler.forget(each)
        waiting = Counter(each.namespace for each in site.view.pending.values())
        for team, (first, last) in BUSY.items():
            for _ in range(64 - waiting[team] if first <= day < last else 0):
                takes[site.submit(team)[0].name] = rng.uniform(2, 6) * HOUR
        for each in list(site.view.pending.values()):
            if day >= BUSY[each.namespace][1]:
                site.scheduler.forget(each)
        site.settle()
        past = {share.name: share.past_use for share in to_the_end(site.view.shares())}
        samples.append((day, site.held(), past, len(site.evicted) - evicted))
    return samples


def report(samples):
    print(f"{'mean GPUs in days':20}" + "".join(f"{team:>10}" for team in SHARES))
    for first, last in PERIODS:
        held = [held for day, held, _, _ in samples if first <= day < last]
        means = (statistics.fmean(each[team] for each in held) for team in SHARES)
        print(f"{f'{first:.2f} to {last:.2f}':20}" + "".join(f"{mean:10.1f}" for mean in means))
    print(f"{sum(sample[-1] for sample in samples)} evictions in all")


def plot(samples, file):
    from matplotlib import rcParams
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    figure = Figure((9, 5.2), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    days, held, past, evictions = zip(*samples, strict=True)
    for team in SHARES:
        top.plot(days, [each[team] for each in held], label=team, drawstyle="steps-post")
        bottom.plot(days, [each[team] for each in past])
    top.axhline(GUARANTEE, color="grey", linestyle=":", zorder=0)
    top.text(0.1, GUARANTEE + 1, "the guarantee of vision, and of speech", color="grey")
    top.text(0.1, 58, "vision borrows what is idle")
    arrival, arrow = BUSY["speech"][0], {"arrowstyle": "->"}
    reclaimed = f"speech reclaims {evictions[days.index(arrival)]} at once"
    top.annotate(reclaimed, (arrival, 48), (0.7, 40), arrowprops=arrow)
    top.text(3.3, 50, "past use favours speech")
    top.set(title="GPUs held, of 64", ylim=(0, 66))
    top.legend(frameon=False, loc="lower left", ncols=3)
    bottom.set(title="Past use, with a half-life of 7 days", xlabel="day")
    bottom.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.savefig(file, dpi=100)


def large_tree():
    """Return shares that all have a weight, a guarantee and a cap, and the names of the leaves."""
    shares, above = {}, [None]
    for level, count in enumerate(LEVELS):
        names = [f"share-{level}-{number}" for number in range(count)]
        for number, name in enumerate(names):
            shares[name] = Share(
                parent=above[number % len(above)],
                weight=1 + number % 3,
                guarantee={"cpu": str(4000 // count)},
                caps={"cpu": "1000000"},
            )
        above = names
    return shares, above


def rate(settings, nodes, pods):
    """Return the pods taken in and placed in a second of CPU time."""
    scheduler = Scheduler(settings)
    for each in nodes:
        scheduler.observe(each)
    settle(scheduler)
    started = time.process_time()
    for each in pods:
        scheduler.observe(each)
    if len(settle(scheduler)) != len(pods):
        raise RuntimeError("not every pod was placed")
    return len(pods) / (time.process_time() - started)


def speed(node_count, pod_count, runs):
    collect_seldom()  # as the daemon does
    (shares, leaves), nodes = large_tree(), zoned_nodes(node_count)

    def pods(owner):
        made = (owner(number % USERS) for number in range(pod_count))
        return [
            pod(f"pod-{number}", "500m", requests={"memory": "1Gi"}, metadata=metadata)
            for number, metadata in enumerate(made)
        ]

    def in_leaf(user):
        return {"namespace": leaves[user % len(leaves)]}

    of_users = pods(lambda user: in_leaf(user) | {"annotations": {"podyard/user": f"u{user}"}})
    cases = {
        "no shares, one namespace": (Settings(), pods(lambda user: {})),
        "no shares, the same pods": (Settings(), of_users),
        "1,000 shares, 5,000 users": (Settings(shares=shares), of_users),
    }
    rounds = [[rate(given, nodes, work) for given, work in cases.values()] for _ in range(runs)]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    for name, median in zip(cases, medians, strict=True):
        print(f"{name:28}{median:10,.0f} pods/s; the tree has {medians[-1] / median:.0%} of that")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("week", "speed"))
    parser.add_argument("--plot", type=Path, metavar="FILE", help="needs matplotlib")
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=20_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.what == "speed":
        speed(arguments.nodes, arguments.pods, arguments.runs)
        return
    samples = week()
    report(samples)
    if arguments.plot:
        plot(samples, arguments.plot)


if __name__ == "__main__":
    main()
