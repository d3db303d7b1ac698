"""Every change that `explain` offers for a job starts it. The advice is followed from its words."""

import random
import re
from collections import Counter
from datetime import UTC, datetime

import msgspec

from podyard.model.duration import Duration
from podyard.model.maintenance import MAINTENANCE, spell
from podyard.model.node import NodeManifest, node_from
from podyard.scheduler.values.steps import to_the_end
from podyard.settings.shares import Share
from tests.builders import node, node_manifest, pod, stored
from tests.pure.yard import HOST, affinity, scheduler_with, selecting, settle

NOW = 1_800_000_000
GPU = "nvidia.com/gpu"
TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}
SEEDS = 50


def pods_of(job):
    """Return a job's pods. One that is `on` a node has run there since it was submitted."""
    at = datetime.fromtimestamp(NOW - job["age"], UTC).isoformat()
    labels, marks = {"app": job["name"]}, {"podyard/hold": "true"} if job.get("held") else {}
    if job["gang"]:
        labels["podyard/gang"] = job["name"]
        marks["podyard/min-members"] = str(job["size"])
        marks |= {"podyard/same-topology": "rack"} if job.get("rack") else {}
    metadata = {"namespace": job["team"], "creationTimestamp": at, "annotations": marks}
    spec = {"restartPolicy": "Never", "activeDeadlineSeconds": job["limit"]}
    spec |= {"tolerations": [TAINT]} if job.get("tolerant") else {}
    spec |= {"nodeSelector": {"rack": "1"}} if job.get("selector") else {}
    spec |= {"schedulingGates": [{"name": "data"}]} if job.get("gated") else {}
    spec |= affinity(apart=[selecting({"app": job["name"]}, HOST)]) if job.get("apart") else {}
    spec |= {"nodeName": job["on"], "status": {"startTime": at}} if "on" in job else {}
    asks = {"cpu": job["cpus"], "requests": {GPU: job["gpus"]}}
    return [
        pod(f"{job['name']}-{i}", labels=labels, metadata=metadata, **asks, **spec)
        for i in range(job["size"])
    ]


def followed(job, advice):
    """Return the job as its owner would change it, and the kinds of step that this took."""
    steps = {
        r"release it": lambda: {"held": False},
        r"remove the scheduling gate data": lambda: {"gated": False},
        r"set a time limit of (\w+)": lambda text: {"limit": int(Duration.parse(text))},
        r"run with (\d+) pods?": lambda count: {"size": int(count)},
        r"tolerate the taint team=a:NoSchedule": lambda: {"tolerant": True},
        r"drop rack=1 from its nodeSelector": lambda: {"selector": False},
        r"drop its required pod anti-affinity": lambda: {"apart": False},
        r"ask for (\d+) GPUs? instead of \d+": lambda count: {"gpus": count},
        r"ask for (\S+) CPUs? instead of \S+": lambda count: {"cpus": count},
    }
    taken = []
    for part in advice.split(", and "):
        [(words, found)] = [(w, m) for w in steps if (m := re.fullmatch(w, part))] or [(part, None)]
        assert found, f"this test cannot follow: {part}"
        job = job | steps[words](*found.groups())
        taken.append(words)
    return job | {"name": "changed"}, taken


def any_job(rng, name):
    gang = rng.random() < 0.6
    sometimes = ("held", "gated", "tolerant", "selector", "apart", "rack")
    return {
        "name": name,
        "team": rng.choice(["a", "b", "capped"]),
        "age": rng.choice([0, 100, 500]),
        "gang": gang,
        "size": rng.randint(2, 6) if gang else 1,
        "cpus": str(rng.randint(1, 4)),
        "gpus": str(rng.randint(1, 4)),
        "limit": rng.choice([None, 600, 7200, 86400]),
        **{flag: rng.random() < 0.15 for flag in sometimes},
    }


def any_cluster(rng):
    nodes, running = [], []
    for number in range(rng.randint(2, 5)):
        taints = [TAINT] if rng.random() < 0.2 else []
        size = {"allocatable": {GPU: "4"}, "labels": {"rack": str(number % 2)}}
        manifest = node_manifest(f"n{number}", "8", taints=taints, **size)
        if rng.random() < 0.2:
            manifest["metadata"]["annotations"] = {MAINTENANCE: spell([(NOW + 3000, NOW + 6000)])}
        nodes.append(node_from(msgspec.convert(stored(manifest), NodeManifest)))
        if rng.random() < 0.6:
            lone = {"gang": False, "size": 1, "on": f"n{number}", "held": False, "gated": False}
            running += pods_of(any_job(rng, f"running{number}") | lone)
    return scheduler_with(nodes, running, shares={"capped": Share(caps={GPU: "6"})})


def placed_by(scheduler):
    placed = {}
    for _ in range(2):  # a reservation is made in one round, and backfilled in the next
        scheduler.tick(NOW)
        placed |= settle(scheduler)
    return placed


def offers(seed):
    """Play a seed, and return the scheduler, each job, and the changes that are offered for it."""
    rng = random.Random(seed)
    scheduler = any_cluster(rng)
    scheduler.tick(NOW)
    jobs = [any_job(rng, f"job{number}") for number in range(rng.randint(1, 4))]
    for each in (each for job in jobs for each in pods_of(job)):
        scheduler.observe(each)
    placed = placed_by(scheduler)
    waiting = [job for job in jobs if f"{job['name']}-0" not in placed]
    first = [scheduler.view.pending[f"{job['name']}-0"] for job in waiting]
    why = [to_the_end(scheduler.view.explain_job(each)) for each in first]
    return scheduler, [(j, c) for j, each in zip(waiting, why, strict=True) for c in each.changes]


def test_every_change_that_is_offered_for_a_job_starts_it():
    tried, broken = Counter(), []
    for seed in range(SEEDS):
        for index, (job, advice) in enumerate(offers(seed)[1]):
            scheduler, again = offers(seed)
            assert again[index] == (job, advice)
            changed, steps = followed(job, advice)
            tried.update(steps)
            for each in pods_of(job):
                scheduler.forget(each)
            for each in pods_of(changed):
                scheduler.observe(each)
            if not {each.name for each in pods_of(changed)} <= placed_by(scheduler).keys():
                broken.append((seed, job["name"], advice))
    assert not broken, f"{len(broken)} of {tried.total()}"
    assert len(tried) >= 8, tried


def test_a_job_that_lacks_both_is_said_to_wait_for_gpus():
    job = {"name": "a", "team": "a", "age": 0, "gang": False, "size": 1, "limit": None}
    [waiting] = pods_of(job | {"cpus": "8", "gpus": "1"})
    scheduler = scheduler_with([node(cpu="4")], [waiting])
    settle(scheduler)
    assert scheduler.view.why_in_brief(waiting)[1] == "not enough free GPUs"
