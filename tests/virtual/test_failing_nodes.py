"""A node that fails pod after pod."""

from podyard.client import Client
from tests.builders import node_manifest, pod_manifest
from tests.cluster.outcomes import fail
from tests.simulating import workload
from tests.waiting import wait_for


def test_a_jobs_retries_leave_a_broken_node_and_a_notice_names_it(kube, podyard):
    kube.create_many([node_manifest("broken"), node_manifest("sound")])
    kube.create(pod_manifest("load", "2", nodeName="broken"))
    job = kube.create(workload("Job", "train"))["metadata"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": job["uid"]}
    metadata = {"ownerReferences": [owner | {"controller": True}]}
    daemon = podyard.run()
    daemon.wait_logged("monitoring")

    def attempt(name):
        kube.create(pod_manifest(name, restartPolicy="Never", metadata=metadata))
        node = wait_for(lambda: kube.pod(name)["spec"].get("nodeName"), f"{name} to be bound")
        fail(kube, name, 128, "StartError")
        return node

    assert [attempt(f"try-{i}") for i in range(3)] == ["broken", "broken", "sound"]

    def about_nodes():
        return [notice for notice in Client(daemon.url).notices() if notice.kind == "badNode"]

    [notice] = wait_for(about_nodes, "a notice of the node")
    assert (notice.node, notice.reason) == ("broken", "NodeAvoided")
    assert "Job default/train" in notice.message
