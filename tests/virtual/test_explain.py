"""Asking why a pod waits."""

import json
import re
from pathlib import Path

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.waiting import wait_for

GPU = "nvidia.com/gpu"


def test_a_waiting_pod_is_explained_and_runs_once_the_advice_is_taken(kube, podyard, command):
    for name, used, holder in (("gpu-16", 6, "busy"), ("gpu-17", 3, "notebook")):
        kube.create(node_manifest(name, allocatable={GPU: "8"}))
        kube.create(
            pod_manifest(holder, requests={GPU: used}, nodeName=name, restartPolicy="Never")
        )
    for name, gpus in (("older", 9), ("train", 8)):
        kube.create(pod_manifest(name, requests={GPU: gpus}))
    daemon = podyard.run().wait_scheduling()

    def ask(*arguments):
        return command("explain", "--server", daemon.url, *arguments)

    def answer():
        return daemon.request("/v1/pods/default/train/explain")[1]

    manual = (Path(__file__).parents[2] / "docs/explain.md").read_text()
    result = ask("train")
    assert result.stdout == re.search(r"\$ podyard explain train\n(.*?)```", manual, re.S)[1]
    assert result.returncode == 0

    daemon.request("/v1/pause", method="POST")
    kube.delete(pod_path("notebook"))
    wait_for(lambda: answer()["reason"] == "InLine", "the room to be seen")
    assert answer()["facts"] == ["podyard is paused; nothing is bound until `podyard resume`"]
    daemon.request("/v1/resume", method="POST")
    assert kube.wait_bound("train") == "gpu-17"
    wait_for(lambda: not answer()["waiting"], "the bind to be seen")
    assert json.loads(ask("default/train", "-o", "json").stdout)["node"] == "gpu-17"

    missing = ask("pod/train", "-n", "lab")
    assert (missing.returncode, missing.stderr) == (
        1,
        "podyard: there is no pod train in namespace lab\n",
    )
    assert ask("../../pause?").returncode == 2
