"""The most extreme objects that a real API server accepts harm nobody else."""

import json
import random
import sys
from functools import reduce

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.extremes import Extremes
from tests.waiting import wait_for

PLAIN = {"nodeSelector": {"pool": "plain"}}


def create_with_status(kube, manifest):
    kube.create(manifest)
    if manifest["kind"] in ("Pod", "Job", "PodDisruptionBudget") and manifest["status"]:
        kube.patch(manifest, {"status": manifest["status"]}, "status")


@pytest.fixture
def deep_stack():
    """Lets the test's own client and auditor read what the daemon's stack is too small for."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(5000)
    yield
    sys.setrecursionlimit(limit)


def nest_deeply(kube, target):
    """Any client may write managedFields, to any depth."""
    fields = reduce(lambda inner, _: {"f:a": inner}, range(1500), {})
    entry = {"manager": "deep", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    stored = kube.patch(target, {"metadata": {"managedFields": [entry | {"fieldsV1": fields}]}})
    assert json.dumps(stored).count('"f:a"') == 1500


def test_extreme_objects_leave_the_daemon_working(deep_stack, kube, podyard):
    kube.create(node_manifest("plain", labels={"pool": "plain"}))
    kube.create(pod_manifest("vast", requests={"memory": "1e400"}, nodeName="nowhere"))
    kube.create(pod_manifest("long", requests={"memory": "9" * 250}, **PLAIN))
    kube.create(pod_manifest("ancient", "4", restartPolicy="Never", **PLAIN))
    nest_deeply(kube, pod_path("ancient"))
    nest_deeply(kube, pod_path("long"))
    objects = [
        each for each in Extremes(random.Random(1)).everything(40) if each["kind"] != "PodGroup"
    ]
    for manifest in objects[:-20]:  # these come by the list, and the rest by the watch
        create_with_status(kube, manifest)
    daemon = podyard.run().wait_scheduling()
    for manifest in objects[-20:]:
        create_with_status(kube, manifest)

    assert kube.wait_bound("ancient") == "plain"
    kube.set_phase("ancient", "Running", startTime="0000-01-01T00:00:00Z")
    kube.create(pod_manifest("ordinary", **PLAIN))
    for name in ("ordinary", "long"):
        told = wait_for(lambda name=name: kube.condition(name), f"{name} to be told why it waits")
        assert "Insufficient" in told["message"]
    kube.set_phase("ancient", "Succeeded")
    assert kube.wait_bound("ordinary") == "plain"
    assert daemon.request("/v1/pods/default/ancient/outcome")[1]["outcome"] == "succeeded"

    for name in kube.placements():
        assert daemon.request(f"/v1/pods/default/{name}/explain")[0] == 200
    assert daemon.request("/v1/check", {"ram": "1e400"})[1]["verdict"] == "never"
    for path in ("/readyz", "/metrics", "/"):
        assert daemon.request(path)[0] == 200
    assert not daemon.logged("cannot read all of an object")
    for name in ("ancient", "long"):  # while the stack is deep enough to wipe them
        kube.delete(pod_path(name))
