"""`monitor.deleteStuck` beside nodes that come and go."""

import time

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.cluster.outcomes import ask
from tests.waiting import wait_for

GPU = {"nvidia.com/gpu": "1"}


def test_a_pod_outlives_the_absence_of_its_only_node(kube, podyard):
    gpu_node = node_manifest("gpu", allocatable=GPU)
    kube.create_many([node_manifest("plain"), gpu_node])
    daemon = podyard.run(monitor={"stuckAfter": "10s", "deleteStuck": True})
    daemon.wait_logged("monitoring")
    kube.delete(gpu_node)
    kube.create_many([pod_manifest("train", requests=GPU), pod_manifest("vast", "99")])
    wait_for(lambda: "vast" not in kube.placements(), "the pod that fits no node to be deleted")
    time.sleep(60)
    assert ask(daemon, "train")[1].get("outcome") != "stuck"
    kube.create(gpu_node)
    assert kube.wait_bound("train") == "gpu"


@pytest.mark.parametrize("leaves", ["before", "before a flush", "meanwhile"])
def test_a_new_leader_knows_the_node_that_is_away(kube, podyard, redis_server, leaves):
    settings = {"redis": redis_server.url, "monitor": {"stuckAfter": "2s", "deleteStuck": True}}
    gpu_node = node_manifest("gpu", allocatable=GPU)
    kube.create_many([node_manifest("plain"), gpu_node])
    first = podyard.run(**settings)
    first.wait_logged("monitoring")
    if leaves != "meanwhile":
        kube.delete(gpu_node)
    if leaves == "before a flush":
        redis_server.client().flushall()
    wait_for(lambda: redis_server.client().hlen("podyard:podyard:nodes") == 2, "the stored nodes")
    first.stop()
    if leaves == "meanwhile":
        kube.delete(gpu_node)
    kube.create_many([pod_manifest("train", requests=GPU), pod_manifest("vast", "99")])
    podyard.run(**settings)
    wait_for(lambda: "vast" not in kube.placements(), "the pod that fits no node to be deleted")
    time.sleep(10)
    kube.create(gpu_node)
    assert kube.wait_bound("train") == "gpu"
