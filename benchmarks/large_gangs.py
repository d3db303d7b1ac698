"""The longest step of the scheduling loop at each stage in the life of a large gang.

python -m benchmarks.large_gangs [--nodes N] [--members N] [--only PATTERN]

It also times a backlog of small gangs, and one five times as long. All times are CPU time.
"""

import argparse
import re
import time

from msgspec.structs import replace

from podyard.collector import collect_seldom
from podyard.scheduler.scheduler import Scheduler
from podyard.settings.schema import Settings
from podyard.settings.shares import Share
from tests.builders import pod
from tests.pure.yard import HOST, affinity, member_of, selecting
from tests.racks import GPU, RACK, asking, gang, gpu_nodes

WHOLE = {"requests": {GPU: "8"}}


class Loop:
    """Drives a scheduler as the daemon does, and times each call."""

    def __init__(self, nodes, running=(), **settings):
        self.scheduler, self.now = Scheduler(Settings(**settings), time.process_time), 1.8e9
        self.scheduler.set_time(self.now)
        self.show([*nodes, *running, *gang(2, None, RACK, "earlier")])
        self.show(self.run())  # as in a daemon, the columns for the nodes are there already

    def show(self, objects):
        for each in objects:
            self.scheduler.observe(each)

    def delete(self, pods):
        for each in pods:
            self.scheduler.forget(each)

    def run(self, stage=None):
        """Decide until nothing is left to try, and return the pods as they would be bound."""
        self.now += 10
        self.steps, placed = [], []
        self._timed(self.scheduler.tick, self.now)
        while (decision := self._timed(self.scheduler.schedule_one)) is not None:
            placed += [replace(each.pod, node=each.node) for each in decision]
        if stage:
            total, longest = sum(self.steps) * 1000, max(self.steps) * 1000
            print(f"{stage:44}{total:8,.0f}{len(self.steps):7}{longest:9.0f}{len(placed):8,}")
        return placed

    def _timed(self, call, *arguments):
        began = time.process_time()
        result = call(*arguments)
        self.steps.append(time.process_time() - began)
        return result


def filling(nodes, metadata=lambda number: {}):
    return [
        pod(f"on-{each.name}", nodeName=each.name, metadata=metadata(number), **WHOLE)
        for number, each in enumerate(nodes)
    ]


def recovery(nodes, size):
    loop = Loop(nodes)
    loop.show(gang(size, None, RACK, **WHOLE))
    loop.show(bound := loop.run("placed, a node each"))
    loop.delete(bound[1:])
    loop.run("  all but one are lost, and their room kept")
    again = [replace(each, uid=f"{each.uid}-next", node="") for each in bound[1:]]
    loop.show(again[: size // 2])
    loop.run("  half are replaced")
    loop.show(again[size // 2 :])
    loop.run("  all are replaced")


def anti_affinity(nodes, size):
    loop, apart = Loop(nodes), affinity(apart=[selecting({"podyard/gang": "g"}, HOST)])
    loop.show(gang(size, None, RACK, requests={GPU: "1"}, **apart))
    loop.run("placed, anti-affine by host")


def _evicting(stage, loop, running, members):
    loop.show(members)
    loop.run(stage)
    victims = [each for each in running if each.uid in loop.scheduler.view.pending_eviction]
    loop.delete(victims[::2])
    loop.run(f"  half of {len(victims):,} victims have gone")
    loop.delete(victims[1::2])
    loop.run("  all have gone")


def preemption(nodes, size):
    running = filling(nodes)
    _evicting("preempts", Loop(nodes, running), running, gang(size, priority=9, **WHOLE))


def preemption_of_gangs(nodes, size):
    running = filling(nodes, lambda number: member_of(f"low-{number // 40}", 40))
    members = gang(size, None, RACK, priority=9, **WHOLE)
    _evicting("preempts gangs of 40", Loop(nodes, running), running, members)


def reclaim(nodes, size):
    running = filling(nodes, lambda number: {"namespace": "borrower"})
    loop = Loop(nodes, running, shares={"default": Share(guarantee={GPU: str(8 * size)})})
    _evicting("reclaims", loop, running, gang(size, **WHOLE))


def packing(nodes, size):
    """The sums allow 24 members in a rack of 16 nodes, but no two fit on one node."""
    loop, metadata = Loop(nodes), asking("g", 24, RACK)
    loop.show(pod(f"g{n}", str(49 + n % 10), metadata=metadata) for n in range(24))
    loop.run("24 that no rack can be packed with")


def backlog(nodes, size):
    """Half of the gangs fit, and the rest wait."""
    totals = []
    for count in (size // 20, size // 4):
        loop = Loop(nodes, filling(nodes[2 * count :]))
        for number in range(count):
            loop.show(gang(4, None, RACK, f"g{number}-", cpu=f"{1000 + number}m", **WHOLE))
        loop.run(f"a backlog of {count:,} unlike gangs of 4")
        totals.append(sum(loop.steps))
    print(f"  which takes {totals[1] / totals[0]:.1f} times as long")


PARTS = recovery, anti_affinity, preemption, preemption_of_gangs, reclaim, packing, backlog


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--members", type=int, default=4096)
    parser.add_argument("--only", default="", help="a pattern for the names of the parts")
    given = parser.parse_args()
    collect_seldom()  # as the daemon does
    nodes = gpu_nodes(given.nodes)
    print(f"{'':44}{'ms':>8}{'steps':>7}{'longest':>9}{'placed':>8}")
    for part in PARTS:
        if re.search(given.only, part.__name__):
            part(nodes, given.members)


if __name__ == "__main__":
    main()
