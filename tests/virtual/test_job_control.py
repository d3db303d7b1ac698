"""`cancel`, `hold`, `release` and `nice` change what was named, and nothing else."""

import time

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.cluster.stage import namespace
from tests.job_steps import end_job, job_manifest, submit, wait_job


@pytest.fixture
def act(command, proxy, kube):
    rbac, name = "rbac.authorization.k8s.io", {"name": "person"}
    head = {"apiVersion": f"{rbac}/v1", "metadata": name}
    rule = {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["patch", "delete"]}
    kube.create(head | {"kind": "ClusterRole", "rules": [rule]})
    role = {"roleRef": name | {"apiGroup": rbac, "kind": "ClusterRole"}}
    subjects = [{"kind": "ServiceAccount", "name": "podyard"}]
    kube.create(head | role | {"kind": "ClusterRoleBinding", "subjects": subjects})
    return lambda *words: command(*words, "--kubeconfig", proxy.kubeconfig)


def test_a_namespace_may_be_called_jobs(kube, act):
    kube.create(namespace("jobs"))
    meant, other = submit(kube, "train", 1, namespace="jobs"), submit(kube, "train", 1)
    assert act("cancel", "jobs/train").returncode == 0
    assert (kube.get(meant), bool(kube.get(other))) == (None, True)


@pytest.mark.parametrize(
    ("name", "scheduler", "has_job"),
    [
        ("default/eval", "default-scheduler", True),
        ("job.batch/eval", "podyard", True),
        ("job.batch/eval", "podyard", False),
    ],
)
def test_cancelling_a_job_that_is_over_spares_its_namesake(kube, act, name, scheduler, has_job):
    if has_job:
        end_job(kube, submit(kube, "eval", 0))
    owner = {"apiVersion": "v1", "kind": "ReplicationController", "name": "eval", "uid": "owner"}
    metadata = {"ownerReferences": [owner | {"controller": True}]}
    kube.create(pod_manifest("eval-0", schedulerName=scheduler, metadata=metadata))
    said = act("cancel", name)
    assert said.returncode == 1
    assert ("has already ended" if has_job else "there is no Job eval") in said.stderr


def test_a_hold_reaches_the_pods_that_a_driver_owns(kube, podyard, act):
    kube.create(node_manifest("a", "1"))
    driver = kube.create(pod_manifest("driver", nodeName="a"))
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "driver", "uid": driver["metadata"]["uid"]}
    kube.create(
        pod_manifest("executor", metadata={"ownerReferences": [owner | {"controller": True}]})
    )
    wait_job(podyard.run(), "driver", state="running")
    assert act("hold", "pod/driver").returncode == 0
    time.sleep(1)
    kube.create(node_manifest("b"))
    time.sleep(20)
    assert not kube.node_of("executor")


@pytest.mark.parametrize(("words", "key"), [(["release"], "hold"), (["nice", "5"], "nice")])
def test_a_mark_that_the_template_will_bring_back_is_reported(kube, act, words, key):
    manifest = job_manifest("sweep", 2)
    manifest["spec"]["template"]["metadata"] = {"annotations": {f"podyard/{key}": "1"}}
    kube.create(manifest)
    said = act(words[0], "job/sweep", *words[1:])
    assert (said.returncode, f"its pod template has podyard/{key}" in said.stderr) == (1, True)


def test_nice_changes_nothing_if_a_flag_is_misspelt(kube, act):
    job = submit(kube, "a", 1)
    assert act("nice", "job/a", "--namepsace", "vision", "5").returncode == 2
    assert "podyard/nice" not in kube.get(job)["metadata"].get("annotations", {})
