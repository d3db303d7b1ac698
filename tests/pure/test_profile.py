"""The availability profile agrees with a count of every second on every node."""

import math
import random

import pytest

from podyard.scheduler.filters import reservations
from podyard.scheduler.search.demand import copies_of
from podyard.scheduler.search.slots import earliest
from podyard.scheduler.state.reservations import Reservations
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.values.steps import to_the_end
from tests.builders import node
from tests.pure.test_backfill import NOW, task
from tests.pure.yard import scheduler_with

GPU, HORIZON = "nvidia.com/gpu", 160
SIZE = {"cpu": 4000, GPU: 4}


class BruteForce:
    """What each node has free in each second."""

    def __init__(self, names):
        self.free = {name: [dict(SIZE) for _ in range(HORIZON)] for name in names}

    def take(self, name, amounts, start, end):
        for second in range(start, min(end, HORIZON)):
            for resource in SIZE:
                self.free[name][second][resource] -= amounts.get(resource, 0)

    def copies(self, name, requests, start, limit):
        seconds = self.free[name][start : start + limit]
        return min(free[r] // n for free in seconds for r, n in requests if r in SIZE)

    def earliest(self, requests, copies, limit):
        for start in range(HORIZON):
            if sum(self.copies(name, requests, start, limit) for name in self.free) >= copies:
                return start
        return None


def random_task(rng, name, most_cpus, **fields):
    gpus = {GPU: str(rng.randint(1, most_cpus))} if rng.random() < 0.5 else {}
    return task(name, str(rng.randint(1, most_cpus)), requests=gpus, **fields)


@pytest.mark.parametrize("seed", range(30))
def test_slots_and_backfill_agree_with_brute_force(seed):
    rng = random.Random(seed)
    names = [f"n{n}" for n in range(rng.choice([1, 3, 12]))]  # 12 are judged as columns
    scheduler = scheduler_with(node(name, allocatable={GPU: "4"}) for name in names)
    cluster, brute, held = scheduler._cluster, BruteForce(names), []
    cluster.now = NOW
    for number in range(4 * len(names)):
        name, limit = rng.choice(names), rng.choice([None, *range(1, 15)])
        policy = "Never" if limit else "Always"
        running = random_task(rng, f"r{number}", 2, on=name, limit=limit, restartPolicy=policy)
        if brute.copies(name, running.shape.requests, 0, 1) > 0:
            scheduler.observe(running)
            brute.take(name, dict(running.shape.requests), 0, limit or HORIZON)

    for number in range(8):
        limit, copies = rng.randint(1, 15), rng.choice([1, 1, 2, len(names)])
        waiting = random_task(rng, f"w{number}", 4, limit=limit)
        requests = waiting.shape.requests
        allowed = reservations.spare_copies(cluster, waiting)
        for row, each in enumerate(cluster.table.nodes):
            at_once = brute.copies(each.name, requests, 0, 1)
            spare = math.inf if allowed is None else allowed[row]
            assert min(at_once, spare) == brute.copies(each.name, requests, 0, limit)

        demand = copies_of(cluster, waiting, copies)
        slot = to_the_end(earliest(cluster, demand, cluster.reservations))
        start = brute.earliest(requests, copies, limit)
        assert (slot and slot.at - NOW) == start
        if slot:
            for name, amounts in slot.amounts.items():
                brute.take(name, amounts, start, start + limit)
                assert min(min(free.values()) for free in brute.free[name]) >= 0
            assert sum(a["cpu"] for a in slot.amounts.values()) == copies * dict(requests)["cpu"]
            key, end = f"holder-{number}", slot.at + limit
            held.append(Reservation(key, frozenset([key]), (False, 0), slot.amounts, slot.at, end))
            cluster.reservations = Reservations(held)
