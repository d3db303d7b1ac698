"""A check of random manifests, set against what the scheduler then does with them."""

import json
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from podyard.manifests.applied import AppliedManifests
from podyard.manifests.files import Origin
from podyard.manifests.manifest import manifests_of
from podyard.model.pod import Pod
from podyard.settings.placement import PreemptionSettings
from tests.builders import container, node, pod
from tests.pure.asking import answer
from tests.pure.yard import HOST, affinity, member_of, scheduler_with, selecting, settle, spread

GPU, ZONE = "nvidia.com/gpu", "zone"
TAINT = {"key": "dedicated", "effect": "NoSchedule"}
DAEMON = {"ownerReferences": [{"kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}]}
SETTINGS = {"preemption": PreemptionSettings(victims="none")}


def random_cluster(rng):
    nodes = [
        node(
            f"n{number}",
            rng.choice("2468"),
            allocatable={GPU: rng.choice("24")} if rng.random() < 0.6 else {},
            labels={ZONE: rng.choice("ab")} if rng.random() < 0.9 else {},
            taints=[TAINT] if rng.random() < 0.1 else [],
            unschedulable=rng.random() < 0.1,
        )
        for number in range(rng.randint(2, 5))
    ]
    running = [
        pod(
            f"old{number}",
            nodeName=rng.choice(nodes).name,
            labels={"app": rng.choice("xy")},
            metadata=DAEMON if rng.random() < 0.15 else {},
        )
        for number in range(rng.randint(0, 6))
    ]
    return nodes, running


def random_workload(rng, name, gang):
    app = {"app": rng.choice("xyz")}
    requests = {"cpu": rng.choice("1123")} | ({GPU: "1"} if rng.random() < 0.3 else {})
    ports = [{"containerPort": 80, "hostPort": 80}] if rng.random() < 0.1 else []
    spec = {"containers": [container(requests=requests, ports=ports)]}
    other, key = {"app": rng.choice("xyz")}, rng.choice([HOST, ZONE])
    for chance, extra in (
        (0.15, affinity(apart=[selecting(rng.choice([app, other]), key)])),
        (0.1, affinity(near=[selecting(other, key)])),
        (0.1, spread(app, key)),
        (0.1, {"nodeSelector": {ZONE: "a"}}),
        (0.3, {"tolerations": [{"key": "dedicated", "operator": "Exists"}]}),
        (0.15, {"priority": 10}),
        (0.02, {"schedulingGates": [{"name": "g"}]}),
    ):
        spec |= extra if rng.random() < chance else {}
    metadata = member_of("g", *gang, **app) if gang and rng.random() < 0.8 else {"labels": app}
    kind, size = rng.choice(["Job", "Job", "Deployment", "Pod"]), rng.randint(1, 4)
    spec["restartPolicy"] = "Always" if kind == "Deployment" else "Never"
    if kind == "Pod":
        return {"kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}
    template = {"template": {"metadata": metadata, "spec": spec}}
    size = {"parallelism" if kind == "Job" else "replicas": size}
    return {"kind": kind, "metadata": {"name": name}, "spec": template | size}


def scheduler_given(bodies, nodes, running):
    scheduler = scheduler_with(nodes, running, **SETTINGS)
    found = [(json.loads(json.dumps(body)), Origin("a file")) for body in bodies]
    scene = AppliedManifests(
        manifests_of(found, "default", []), {}, scheduler._cluster.settings, []
    )
    for item in scene.objects.values():
        scheduler.observe(item)
    return scheduler, sum(isinstance(item, Pod) for item in scene.objects.values())


def all_run_in_the_end(scheduler):
    while settle(scheduler):
        for allocation in list(scheduler._cluster.allocations.values()):
            if allocation.pod.uid in scheduler.view.pending:
                scheduler.observe(bound := replace(allocation.pod, node=allocation.node))
                if bound.lifetime.ends:
                    scheduler.observe(replace(bound, phase="Succeeded"))
    return not scheduler.view.pending


def one_check(rng):
    nodes, running = random_cluster(rng)
    gang = rng.random() < 0.5 and (rng.randint(2, 5), rng.choice([None, ZONE, HOST]))
    bodies = [random_workload(rng, f"w{number}", gang) for number in range(rng.randint(1, 3))]
    cluster = scheduler_with(nodes, running, **SETTINGS)._cluster
    found = answer(cluster, json.dumps({"manifests": bodies}))
    assert (len(cluster.bound), cluster.allocations) == (len(running), {})

    scheduler, pods = scheduler_given(bodies, nodes, running)
    assert (found.verdict == "now") == (len(settle(scheduler)) == pods), (found, bodies)
    if found.verdict == "never":
        uncordoned = [replace(each, cordoned=False) for each in nodes]
        for staying in (0, 0.5):
            left = [old for old in running if old.controller or rng.random() < staying]
            assert not all_run_in_the_end(scheduler_given(bodies, uncordoned, left)[0]), (
                found,
                bodies,
            )
    return found.verdict


@pytest.mark.parametrize("seed", range(3))
def test_now_is_what_the_scheduler_places_and_never_is_what_no_emptying_would_let_it(seed):
    rng = random.Random(seed)
    verdicts = Counter(one_check(rng) for _ in range(80))
    assert min(verdicts[each] for each in ("now", "later", "never")) >= 8
