import re
from pathlib import Path

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.launcher import command

GPU = "nvidia.com/gpu"


def test_a_waiting_pod_is_explained_and_runs_once_the_advice_is_taken(kube, podyard):
    for name, used, holder in (("gpu-16", 6, "busy"), ("gpu-17", 3, "notebook")):
        kube.create(node_manifest(name, allocatable={GPU: "8"}))
        kube.create(
            pod_manifest(holder, requests={GPU: used}, nodeName=name, restartPolicy="Never")
        )
    for name, gpus in (("older", 9), ("train", 8)):
        kube.create(pod_manifest(name, requests={GPU: gpus}))
    daemon = podyard.run().wait_scheduling()

    manual = (Path(__file__).parents[2] / "docs/explain.md").read_text()
    result = command("explain", "--server", daemon.url, "train")
    assert result.stdout == re.search(r"\$ podyard explain train\n(.*?)```", manual, re.S)[1]
    assert result.returncode == 0

    kube.delete(pod_path("notebook"))
    assert kube.wait_bound("train") == "gpu-17"
