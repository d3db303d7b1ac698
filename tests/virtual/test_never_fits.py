"""`monitor.deleteStuck` beside nodes that come and go."""

import time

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
