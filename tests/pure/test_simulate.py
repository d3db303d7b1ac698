"""What `simulate` makes of well-formed manifests. tests/cluster checks it against real servers."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.builders import container, node_manifest, pod_manifest, stored
from tests.simulating import placements, report, run, thing, workload

ROOT = Path(__file__).parents[2]
NODE = node_manifest(cpu="100")


def owned(name, kind, owner, labels=None, **fields):
    metadata = {"ownerReferences": [{"kind": kind, "name": owner, "controller": True}]}
    return stored(pod_manifest(name, labels=labels, metadata=metadata, **fields))


def test_the_example_prints_what_the_manual_shows():
    command = [sys.executable, "-m", "podyard", "simulate", "examples/simulate"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    manual = (ROOT / "docs/simulate.md").read_text()
    shown = re.search(r"\$ podyard simulate examples/simulate\n(.*?)```", manual, re.S)[1]
    assert (result.returncode, result.stdout, result.stderr) == (1, shown, "")


def test_pending_pods_are_placed_by_priority_and_then_as_given_whoever_they_name():
    given = [
        node_manifest(),
        pod_manifest("runs", nodeName="node"),
        pod_manifest("done", "4", nodeName="node", status={"phase": "Succeeded"}),
        workload("Job", "z", pod={"schedulerName": "default-scheduler"}),
        pod_manifest("a"),
        pod_manifest("urgent", "2", priorityClassName="high"),
        thing("PriorityClass", "high", value=10),
    ]
    found = report(given=given)
    reason = found["pods"][1]["reason"]
    assert reason.startswith("0/1 nodes are available: 1 Insufficient cpu.")
    assert found["pods"] == [
        {"namespace": "default", "name": "z-0", "node": "node", "reason": None},
        {"namespace": "default", "name": "a", "node": None, "reason": reason},
        {"namespace": "default", "name": "urgent", "node": "node", "reason": None},
    ]
    assert found["resources"]["cpu"] == {
        "allocatable": "4",
        "before": "1",
        "after": "4",
        "unplaced": "1",
    }
    assert (run(given=given).return_value, run(given=given[:4]).return_value) == (1, 0)


def test_each_judges_every_pod_alone():
    nodes = [node_manifest("small", "2"), node_manifest("large", "8")]
    pods = [
        pod_manifest(name, cpu) for name, cpu in {"a": "8", "b": "8", "c": "2", "d": "9"}.items()
    ]
    found = {pod["name"]: pod["feasible"] for pod in report("--each", given=nodes + pods)["pods"]}
    assert found == {"a": ["large"], "b": ["large"], "c": ["large", "small"], "d": []}


@pytest.mark.parametrize("flags", [(), ("--each",)])
def test_a_pod_that_the_api_server_would_refuse_takes_no_capacity(flags):
    given = [node_manifest(), pod_manifest("a", "4", priorityClassName="x"), pod_manifest("b", "4")]
    first, second = report(*flags, given=given)["pods"]
    assert first["reason"] == "The API server would refuse it: there is no PriorityClass named x."
    assert (first["node"], second["node"]) == (None, "node")


def test_a_pod_copied_from_a_dump_is_another_pod():
    copy = stored(pod_manifest("a"))
    copy["metadata"]["name"] = "b"
    generated = pod_manifest(metadata={"name": None, "generateName": "g-"})
    given = [NODE, stored(pod_manifest("a")), copy, generated, generated]
    assert list(placements(given=given)) == ["a", "b", "g-00001", "g-00002"]


DONE = {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
CRON = thing("CronJob", "w", spec={"jobTemplate": {"spec": workload("Job", "w")["spec"]}})
WEB = [
    owned(f"w-abc-{n}", "ReplicaSet", "w-abc", {"pod-template-hash": "abc"}, nodeName="node")
    for n in "xy"
]
REPLICA_SET = workload("ReplicaSet", "w-abc", replicas=3)
REPLICA_SET["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "w"}]


@pytest.mark.parametrize(
    ("given", "new", "cpu"),
    [
        ([workload("Job", "w") | DONE], "", "0"),
        (
            [workload("Job", "w", parallelism=3, completions=5) | {"status": {"succeeded": 4}}],
            "w-0",
            "1",
        ),
        ([workload("Job", "w", parallelism=3) | {"status": {"succeeded": 1}}], "", "0"),
        ([CRON], "w-0", "1"),
        ([stored(CRON)], "", "0"),
        ([workload("Deployment", "w", replicas=0)], "", "0"),
        ([workload("Deployment", "w"), workload("StatefulSet", "w")], "w-1 w-0", "2"),
        ([stored(workload("Deployment", "w", replicas=2)), *WEB], "", "2"),
        ([stored(workload("Deployment", "w", replicas=3)), stored(REPLICA_SET), *WEB], "w-0", "3"),
        ([stored(workload("Deployment", "w", "5", replicas=1)), *WEB], "", "2"),
        ([workload("Deployment", "w", replicas=1), *WEB], "", "1"),
        ([workload("Deployment", "w", "5", replicas=2), *WEB], "w-0 w-1", "10"),
        (
            [
                workload("StatefulSet", "w", replicas=3),
                owned("w-1", "StatefulSet", "w", nodeName="node"),
            ],
            "w-0 w-2",
            "3",
        ),
        ([workload("DaemonSet", "w"), owned("w-x", "DaemonSet", "w", nodeName="node")], "", "1"),
    ],
)
def test_a_workload_makes_only_the_pods_that_it_lacks(given, new, cpu):
    found = report(given=[NODE, *given])
    assert [pod["name"] for pod in found["pods"]] == new.split()
    assert found["resources"]["cpu"]["after"] == cpu


def test_daemons_take_their_capacity_first():
    given = [node_manifest(), pod_manifest("big", "4"), workload("DaemonSet", "agent")]
    assert placements(given=given) == {"agent-node": "node", "big": None}


def test_a_namespace_that_is_not_given_still_has_its_name_as_a_label():
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "lab"}},
    }
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    friend = thing("Pod", "friend", spec={"nodeName": "b", "containers": [container()]})
    given = [node_manifest("a"), node_manifest("b"), friend, pod_manifest(affinity=affinity)]
    assert placements("-n", "lab", given=given) == {"pod": "b"}
    assert placements(given=given) == {"pod": None}


def test_preemption_names_its_victims_and_spends_each_budget_once():
    nodes = [node_manifest(name, "1") for name in "abc"]
    guarded = [pod_manifest(f"db-{n}", labels={"app": "db"}, nodeName=n) for n in "ab"]
    budget = {"selector": {"matchLabels": {"app": "db"}}, "minAvailable": "50%"}
    given = [
        *nodes,
        *guarded,
        pod_manifest("dearer", nodeName="c", priority=5),
        thing("PodDisruptionBudget", "db", spec=budget),
        workload("Job", "urgent", pod={"priority": 10}, parallelism=2),
    ]
    assert report(given=given)["evictions"] == [
        {"namespace": "default", "name": "db-a", "node": "a", "for": "default/urgent-0"},
        {"namespace": "default", "name": "dearer", "node": "c", "for": "default/urgent-1"},
    ]
    assert "default/urgent-0  a     evicts default/db-a" in run(given=given).stdout
    assert placements("--each", given=given) == {"urgent-0": None, "urgent-1": None}


@pytest.mark.parametrize(("mode", "nodes"), [("WaitForFirstConsumer", "b"), ("Immediate", "ab")])
def test_claims_are_made_from_templates_in_the_default_class(mode, nodes):
    zone = [{"matchLabelExpressions": [{"key": "kubernetes.io/hostname", "values": ["b"]}]}]
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    fields = {"provisioner": "p", "volumeBindingMode": mode, "allowedTopologies": zone}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    scratch = [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}]
    given = [
        node_manifest("a"),
        node_manifest("b"),
        workload(
            "StatefulSet", "db", volumeClaimTemplates=[{"metadata": {"name": "d"}, "spec": spec}]
        ),
        pod_manifest(volumes=scratch),
    ]
    assert placements(given=given) == {"db-0": None, "pod": None}
    given.append(thing("StorageClass", "disk", default, **fields))
    assert [pod["feasible"] for pod in report("--each", given=given)["pods"]] == [list(nodes)] * 2
    assert all(placements(given=given).values())


def test_a_pod_that_is_placed_and_then_preempted_is_not_reported_as_placed():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "b"}}}
    beside = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    given = [
        node_manifest(),
        pod_manifest("follower", "3", priority=9, affinity=beside),
        pod_manifest("filler", "3", priority=1),
        pod_manifest("leader", labels={"a": "b"}),
    ]
    found = report(given=given)
    assert [pod["node"] for pod in found["pods"]] == ["node", None, "node"]
    assert found["pods"][1]["reason"] == "It would be preempted by default/follower."


def test_no_advice_counts_on_a_volume_coming_free_when_its_pod_ends():
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    claim = {"metadata": {"name": "d"}, "spec": spec | {"resources": {"requests": {"storage": 1}}}}
    fields = {"provisioner": "kubernetes.io/no-provisioner"}
    given = [
        node_manifest(),
        thing("StorageClass", "local", volumeBindingMode="WaitForFirstConsumer", **fields),
        thing("PersistentVolume", "only", spec=spec | {"capacity": {"storage": 1}}),
        workload("StatefulSet", "db", replicas=2, volumeClaimTemplates=[claim]),
    ]
    assert placements(given=given) == {"db-0": "node", "db-1": None}
    assert "To fit" not in run(given=given).stdout
