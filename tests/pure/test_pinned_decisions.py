"""The scheduler's decisions in seeded scenarios are those recorded in pinned_decisions.txt.

A change that only moves code must leave that file alone. After a change of policy, record them
again with `python -m tests.pure.test_pinned_decisions`, and check that the diff is what you meant.
"""

import json
import random
import re
from pathlib import Path
from zlib import crc32

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.pure.test_churn import CONSTRAINTS, World
from tests.pure.yard import member_of
from tests.random_cluster import RandomCluster
from tests.simulating import report, thing

RECORD = Path(__file__).with_name("pinned_decisions.txt")
SEEDS = range(8)


def filters(seed):
    """Lone pods with every kind of constraint."""
    cluster = RandomCluster(random.Random(seed))
    pods = [cluster.pod(f"p{number}", rules=0.7) for number in range(40)]
    return simulated(*cluster.namespaces(), *cluster.nodes(), *pods)


def preemption(seed):
    """Pods and gangs of several priorities, on nodes that are full."""
    running = [
        pod_manifest(f"r{node}{number}", nodeName=f"n{node}", priority=(node + number) % 2)
        for node in range(5)
        for number in range(3)
    ]
    return simulated(*running, *batch_work(seed, 8))


def timeline(seed):
    """Pods and gangs that come and end, with reservations and backfill."""
    return simulated(*batch_work(seed, 25, timed=True), options=["--timeline"])


def churn(seed):
    """Binds and evictions that fail, and pods and nodes that go."""
    world = World(seed)
    for _ in range(40):
        world.step()
    return " ".join(f"{uid}:{kind}:{node}" for uid, kind, node in world.decisions)


def batch_work(seed, jobs, timed=False):
    pick = random.Random(seed).choice
    manifests = [node_manifest(f"n{i}", labels={"zone": str(i % 2)}) for i in range(5)]
    manifests.append(thing("Namespace", "other"))
    for job in range(jobs):
        size = pick([1, 1, 2, 3, 4])
        metadata = {"labels": {}, "annotations": {}}
        if size > 1:
            metadata = member_of(f"g{job}", size - pick([0, 0, 1]), pick([None, None, "zone"]))
        metadata["namespace"] = pick(["default", "other"])
        metadata["labels"] |= pick([{}, {"app": "x"}])
        if timed:
            metadata["annotations"] |= {
                "podyard/arrives-after": f"{pick(range(1, 1200))}s",
                "podyard/runs-for": f"{pick(range(30, 600))}s",
                **pick([{}, {"podyard/time-limit": "10m"}, {"podyard/time-limit": "10m"}]),
            }
        spec = {"priority": pick([0, 0, 0, 1, 2]), "restartPolicy": "Never", **pick(CONSTRAINTS)}
        sizes = pick(["1", "2", "4", "123"])
        manifests += [
            pod_manifest(f"j{job}-{member}", pick(sizes), metadata=metadata, **spec)
            for member in range(size)
        ]
    return manifests


def simulated(*manifests, options=()):
    """Return each pod's node and start, with a checksum of the rest, such as victims and causes."""
    pods = report(*options, given=list(manifests))["pods"]
    starts = (f"{pod['name']}:{pod['node'] or '-'}:{pod.get('started', '')}" for pod in pods)
    return f"{' '.join(starts)} {crc32(json.dumps(pods, sort_keys=True).encode()):08x}"


SCENARIOS = {
    f"{play.__name__}-{seed}": (play, seed)
    for play in (filters, preemption, timeline, churn)
    for seed in SEEDS
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_decisions_are_as_recorded(name):
    recorded = dict(line.split(" ", 1) for line in RECORD.read_text().splitlines())
    play, seed = SCENARIOS[name]
    assert play(seed).split() == recorded[name].split()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_recorded_timelines_keep_the_rules(seed):
    """This shares no code with the scheduler, so a wrong timeline cannot simply be recorded."""
    manifests = batch_work(seed, 25, timed=True)
    given = {each["metadata"]["name"]: each for each in manifests}
    runs = report("--timeline", given=manifests)["pods"]
    runs = [run | given[run["name"]] for run in runs if run["started"] is not None]

    def job(run):
        return run["name"].split("-")[0]

    def zone(run):
        return given[run["node"]]["metadata"]["labels"]["zone"]

    for run in runs:
        spec, marks = run["spec"], run["metadata"]["annotations"]
        present = [each for each in runs if each["started"] <= run["started"] < each["ended"]]
        beside = [each for each in present if each["node"] == run["node"]]
        asked = (each["spec"]["containers"][0]["resources"]["requests"] for each in beside)
        assert sum(int(each["cpu"]) for each in asked) <= 4
        assert run["started"] >= run["arrived"]
        assert spec.get("nodeSelector", {}).get("zone", zone(run)) == zone(run)
        if any(spec.get("affinity", {}).get("podAntiAffinity", {}).values()):
            others = (each for each in beside if each is not run)
            alike = (each for each in others if each["namespace"] == run["namespace"])
            assert not any("app" in each["metadata"]["labels"] for each in alike)
        if run["ended"] > run["started"]:
            begun = [e for e in runs if job(e) == job(run) and e["started"] <= run["started"]]
            assert len(begun) >= int(marks.get("podyard/min-members", 1))
        if "podyard/same-topology" in marks:
            assert len({zone(each) for each in present if job(each) == job(run)}) <= 1
        if preemptor := re.search(r"preempted by \w+/(.*)\.", run["reason"] or ""):
            assert given[preemptor[1]]["spec"]["priority"] > spec["priority"]
        elif not run["reason"]:
            assert f"{run['ended'] - run['started']:.0f}s" == marks["podyard/runs-for"]


if __name__ == "__main__":
    RECORD.write_text("".join(f"{name} {play(seed)}\n" for name, (play, seed) in SCENARIOS.items()))
