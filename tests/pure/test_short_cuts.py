"""Runs and cached candidates place pods just as ranking all nodes for each in turn would."""

import random
from functools import cache
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from podyard.model.node import Image
from podyard.scheduler.actions import allocate
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.scores.ranking import best_row
from podyard.scheduler.search.pod import why_no_node
from podyard.scheduler.search.ranked_nodes import RankedNodes
from podyard.scheduler.values.allocation import AllocationKind
from podyard.settings.placement import ScoringSettings
from podyard.settings.shares import Share, TimeLimit
from tests.builders import container, node, pod
from tests.pure.test_scoring import GPU, WEB, owned_by, prefer_nodes, prefer_pods
from tests.pure.yard import BATCH, HOST, affinity, scheduler_with, selecting, settle, spread

DB = {"app": "db"}
TAINT = {"key": "own", "effect": "NoSchedule"}
COMMON = [
    {},
    {"cpu": "500m"},
    {"cpu": "3"},
    {"labels": WEB},
    {"labels": WEB, **spread(WEB, "zone")},
    {"labels": WEB, **spread(WEB, HOST, maxSkew=2)},
    {"labels": WEB, **affinity(apart=[selecting(WEB, HOST)])},
    {"labels": DB, **affinity(apart=[selecting(DB, HOST)])},
    {"labels": DB, **spread(DB, "rack")},
    {"requests": {GPU: "1"}},
    {"cpu": "7", "requests": {GPU: "1"}},
    {"metadata": {"namespace": "other"}},
    {"metadata": {"namespace": "capped"}},
    {"metadata": {"namespace": "timed"}},
    {"metadata": owned_by("Job")},
    {"metadata": owned_by("ReplicaSet")},
    {"metadata": {"annotations": {"podyard/nice": "1"}}},
]
RARE = [
    {"priority": 5},
    {"cpu": "12", "restartPolicy": "Never", "activeDeadlineSeconds": 600},
    {"tolerations": [TAINT]},
    {"nodeSelector": {"zone": "z1"}},
    {"containers": [container(image="torch")]},
    {"labels": WEB, **affinity(apart=[selecting(WEB, "zone")])},
    {"labels": WEB, **spread(WEB, "zone", minDomains=4, maxSkew=9)},
    affinity(apart=[selecting(WEB, HOST)]),
    affinity(near=[selecting(WEB, "zone")]),
    prefer_nodes(n2=1),
    prefer_pods("near"),
    prefer_pods("apart"),
]


def rank_every_node(cluster, each):
    if why := FILTERS.pre_filter(cluster, each):
        return why
    allowed = ~FILTERS.rejected_nodes(cluster, each)
    if not allowed.any():
        return why_no_node(cluster, each)
    return cluster.table.nodes[best_row(cluster, each, allowed)].name


@cache
def template(kind):
    return pod(**(COMMON + RARE)[kind])


def some_node(rng, number):
    made = node(
        f"n{number}",
        rng.choice(["4", "16", "32"]),
        allocatable={GPU: rng.choice("0048")},
        labels={"zone": f"z{number % 3}", "rack": f"r{number % 8}"} if number else {},
        taints=[TAINT] * (rng.random() < 0.15),
    )
    return replace(made, images=(Image(("torch:latest",), 2**30),) * (rng.random() < 0.3))


def play(seed, most):
    """Return the placements in order, and why the rest wait, as pods and nodes come and go."""
    rng, history = random.Random(seed), []
    size, mixing = rng.choice([8, 60, 60]), rng.choice([0.1, 0.9])
    scheduler = scheduler_with(
        [some_node(rng, number) for number in range(size)],
        scoring=ScoringSettings(strategy="pack" if seed % 5 else "spread"),
        shares={
            "capped": Share(caps={"cpu": "9"}),
            "timed": Share(time_limit=TimeLimit(default=900)),
        },
    )
    view, kinds = scheduler.view, rng.sample(range(len(COMMON)), 3)
    kinds += rng.sample(range(len(COMMON + RARE)), 2)
    for step in range(5):
        scheduler.tick(step * 600.0)
        for number in range(rng.randrange(40)):
            if not number or rng.random() < mixing:
                like = template(rng.choice(kinds))
            name = f"p{step}-{number}"
            scheduler.observe(replace(like, uid=name, name=name, version=100 * step + number))
            if rng.random() < 0.02:
                scheduler.avoid_node(name, f"n{rng.randrange(size)}")
        steps = iter(lambda: scheduler.schedule_one(most), None)
        placed = {a.pod.uid: (a.node, a.kind, a.grants) for each in steps for a in each}
        waiting = {uid: scheduler._backlog.why_waiting(uid) for uid in view.pending}
        history.append((list(placed.items()), {u: why and why.gist for u, why in waiting.items()}))
        for uid, (where, kind, _) in placed.items():
            if kind is AllocationKind.BIND and uid in view.allocations:
                scheduler.observe(replace(view.pending[uid], node=where, started=step * 600.0))
        for each in rng.sample(list(view.bound.values()), len(view.bound) // 3):
            scheduler.forget(each)
        if rng.random() < 0.3:
            scheduler.observe(some_node(rng, rng.randrange(size + 2)))
    return history


@pytest.mark.parametrize("seed", range(30))
def test_short_cuts_change_no_placement_and_no_turn(seed, monkeypatch):
    quickly = play(seed, BATCH)
    monkeypatch.setattr(allocate, "select_node", rank_every_node)
    assert quickly == play(seed, 1)
    assert any(placed for placed, _ in quickly)


@pytest.mark.parametrize("rules", [{}, spread(WEB, "zone"), affinity(apart=[selecting(WEB, HOST)])])
def test_simple_pods_are_placed_in_runs_no_longer_than_asked_for(rules):
    nodes = [node(f"n{i}", labels={"zone": f"z{i % 3}"}) for i in range(20)]
    scheduler = scheduler_with(nodes, [pod(f"p{i}", labels=WEB, **rules) for i in range(12)])
    assert [len(each) for each in iter(lambda: scheduler.schedule_one(8), None)] == [1, 8, 3]


def test_an_error_in_a_run_loses_no_pod(monkeypatch):
    scheduler = scheduler_with([node(f"n{i}", "2") for i in range(4)], map(pod, "abcdefgh"))
    scheduler.on_error = lambda *_: None
    monkeypatch.setattr(RankedNodes, "best_row", Mock(side_effect=[0, 1]))  # and then it raises
    assert list(settle(scheduler)) == list("abcdefgh")
