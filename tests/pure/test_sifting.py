"""Sifting many parked classes keeps the one whose turn it is."""

import random

import pytest

from podyard.settings.shares import Share
from tests.builders import node, pod
from tests.pure.yard import scheduler_with, settle

GUARANTEED = {f"team-{n}": Share(guarantee={"cpu": "2"}, weight=1 + n) for n in range(3)}


@pytest.mark.parametrize(("teams", "shares"), [(3, GUARANTEED), (3, {}), (60, {})])
def test_the_class_whose_turn_it_is_survives_the_sifting(teams, shares):
    rng = random.Random(teams)

    def job(number):
        user = {"podyard/user": f"user-{rng.randrange(30)}"}
        owner = {"namespace": f"team-{rng.randrange(teams)}", "annotations": user}
        return pod(f"p{number}", f"{1000 + number}m", metadata=owner)

    scheduler = scheduler_with([node(cpu="40")], map(job, range(150)), shares=shares)
    queue, parked = scheduler._backlog.queue, scheduler._backlog.parked
    for hour in range(12):
        scheduler.set_time(3600 * hour)
        settle(scheduler)
        parked.follow_queue()
        sifted = [each.first for each in parked.first_of(parked.wants_capacity, 1)]
        assert len(sifted) <= 24 < len(parked.by_key)
        assert next(queue.in_order(sifted)) == next(queue.in_order())
        scheduler.forget(rng.choice(list(scheduler.view.allocations.values())).pod)
