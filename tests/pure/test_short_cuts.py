"""The cached candidates place every pod where ranking all nodes for one pod at a time would."""

import random
from functools import cache

import pytest
from msgspec.structs import replace

from podyard.model.node import Image
from podyard.scheduler.actions import allocate
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.scores.ranking import best_row
from podyard.scheduler.search.pod import why_no_node
from podyard.settings.placement import ScoringSettings
from podyard.settings.shares import Share
from tests.builders import container, node, pod
from tests.pure.test_scoring import GPU, WEB, owned_by, prefer_nodes, prefer_pods
from tests.pure.yard import HOST, affinity, scheduler_with, selecting, settle, spread

TAINT = {"key": "own", "effect": "NoSchedule"}
COMMON = [
    {},
    {"cpu": "500m"},
    {"cpu": "3"},
    {"labels": WEB},
    {"requests": {GPU: "1"}},
    {"cpu": "7", "requests": {GPU: "1"}},
    {"metadata": {"namespace": "capped"}},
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
    {"labels": WEB, **spread(WEB, "zone")},
    {"labels": WEB, **spread(WEB, HOST, maxSkew=2)},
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
        labels={"zone": f"z{number % 3}"},
        taints=[TAINT] * (rng.random() < 0.15),
    )
    return replace(made, images=(Image(("torch:latest",), 2**30),) * (rng.random() < 0.3))


def play(seed, drain):
    """Return the placements in order, and why the rest wait, as pods and nodes come and go."""
    rng, history = random.Random(seed), []
    scheduler = scheduler_with(
        [some_node(rng, number) for number in range(10)],
        scoring=ScoringSettings(strategy="pack" if seed % 5 else "spread"),
        shares={"capped": Share(caps={"cpu": "9"})},
    )
    view, kinds = scheduler.view, rng.sample(range(len(COMMON)), 3)
    kinds += rng.sample(range(len(COMMON + RARE)), 3)
    for step in range(12):
        scheduler.tick(step * 600.0)
        for number in range(rng.randrange(25)):
            if not number or rng.random() < 0.2:
                like = template(rng.choice(kinds))
            name = f"p{step}-{number}"
            scheduler.observe(replace(like, uid=name, name=name, version=100 * step + number))
            if rng.random() < 0.03:
                scheduler.avoid_node(name, f"n{rng.randrange(10)}")
        placed = drain(scheduler)
        waiting = {uid: scheduler._backlog.why_waiting(uid) for uid in view.pending}
        history.append((list(placed.items()), {u: why and why.gist for u, why in waiting.items()}))
        for name, where in placed.items():
            scheduler.observe(replace(view.pending[name], node=where, started=step * 600.0))
        for each in rng.sample(list(view.bound.values()), len(view.bound) // 3):
            scheduler.forget(each)
        if rng.random() < 0.3:
            scheduler.observe(some_node(rng, rng.randrange(12)))
    return history


@pytest.mark.parametrize("seed", range(20))
def test_short_cuts_change_no_placement_and_no_turn(seed, monkeypatch):
    quickly = play(seed, settle)
    monkeypatch.setattr(allocate, "select_node", rank_every_node)
    assert quickly == play(seed, settle)
    assert any(placed for placed, _ in quickly)
