"""The console's figures in clusters that are less plain than the browser tests' one."""

import re
import time

from tests.builders import node_manifest, pod_manifest
from tests.device_builders import claim, device_class, pod_with, resource_slice
from tests.job_steps import GPU, end_pod


def text_of(daemon, path):
    status, page = daemon.request(path)
    assert status == 200
    return " ".join(re.sub(r"<[^>]*>", " ", page).split())


def gpu_node(name, resource=GPU, **more):
    return node_manifest(name, "64", allocatable={resource: "8"}, **more)


def test_the_overview_counts_only_the_pool(kube, podyard):
    kube.create_many([gpu_node("ours", labels={"pool": "batch"}), gpu_node("web")])
    kube.create_many([gpu_node("other", "amd.com/gpu"), pod_manifest(requests={GPU: "8"})])
    daemon = podyard.run(nodeSelector={"pool": "batch"})
    kube.wait_bound("pod")
    assert "Scheduling on 1 node. GPUs 100% 8 of 8 CPUs" in text_of(daemon, "/")


def test_the_form_asks_for_the_same_gpus_as_the_command(kube, podyard):
    kube.create_many([gpu_node("nvidia"), node_manifest("amd", allocatable={"amd.com/gpu": "1"})])
    daemon = podyard.run().wait_scheduling()
    assert "Yes, it fits now" in text_of(daemon, "/fit?gpus=4")


def test_gpu_hours_are_shown_after_the_last_gpu_node_has_gone(kube, podyard):
    kube.create(node_manifest())
    node = kube.create(gpu_node("gpu"))
    daemon = podyard.run().wait_scheduling()
    kube.create(pod_manifest(requests={GPU: "8"}, restartPolicy="Never"))
    time.sleep(90)
    end_pod(kube, "pod")
    kube.delete(node)
    time.sleep(10)
    assert "GPU-hours" in text_of(daemon, "/usage")


def test_each_node_that_reaches_a_shared_device_has_a_page(kube, podyard):
    fabric = resource_slice(None, 1, "fabric", allNodes=True)
    for each in node_manifest("a"), node_manifest("b"), device_class(), fabric, claim("c"):
        kube.create(each)
    kube.create(pod_with("p", "c"))
    daemon = podyard.run()
    kube.wait_bound("p")
    assert [daemon.request(f"/nodes/{name}")[0] for name in "ab"] == [200, 200]
