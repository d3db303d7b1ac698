"""The manual's plug-in and the shipped one, in a daemon and its worker."""

import os

from tests import plugin_packages
from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import NODES
from tests.cluster.steps import (
    wait_reason,
)
from tests.waiting import wait_for

HEAT, PRICE, BUDGET = "example.com/heat", "example.com/price", "example.com/budget"
PAID = {"annotations": {BUDGET: "7"}}
PLUGINS = [{"name": "node-metric", "options": {"annotation": HEAT, "hard": 90}}, {"name": "teams"}]


def test_plug_ins_hold_and_annotate_pods(kube, podyard, tmp_path):
    def annotate(path, key, value):
        kube.patch(path, {"metadata": {"annotations": {key: value}}})

    def verdict():
        return daemon.request("/v1/check", {"cores": 1})[1].get("verdict")

    def charged_to(name):
        kube.wait_bound(name)
        return kube.pod(name)["metadata"]["annotations"]["example.com/charged-to"]

    plugin_packages.install_documented(tmp_path)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    kube.create(node_manifest("a", "4"))
    annotate(f"{NODES}/a", HEAT, "95")
    kube.create(pod_manifest("first", metadata=PAID))
    daemon = podyard.run(plugins=PLUGINS, environment={"PYTHONPATH": path})

    # A reading holds a pod, in a worker's check too, until it falls.
    assert wait_reason(kube, "first", f"({HEAT} is above 90)") == "Unschedulable"
    wait_for(lambda: verdict() == "later", "a check to see the heat")
    annotate(f"{NODES}/a", HEAT, "60")
    assert charged_to("first") == "7/a"
    wait_for(lambda: verdict() == "now", "a check to see it fall")
