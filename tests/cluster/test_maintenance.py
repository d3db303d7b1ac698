"""Time limits and maintenance windows, on a real API server."""

import json

from podyard.model.maintenance import MAINTENANCE
from tests.builders import node_manifest, pod_manifest
from tests.cluster.launcher import command
from tests.cluster.steps import wait_event, wait_told
from tests.pure.test_timeline import task


def test_a_window_is_added_kept_to_and_removed(kube, podyard, control_plane, tmp_path):
    control_plane.write_kubeconfig(tmp_path / "kubeconfig")

    def maintenance(*words):
        return command("maintenance", *words, "--kubeconfig", tmp_path / "kubeconfig")

    kube.create_many([node_manifest(labels={"rack": "a"}), pod_manifest("old", nodeName="node")])
    added = maintenance("add", "-l", "rack=a", "--from", "+2h", "--for", "1h")
    assert "default/old     node  no limit" in added.stdout, added.stderr
    kube.create_many([task("short", "1", None), task("long", "1", "3h"), task("vast", "1", "9h")])
    daemon = podyard.run(timeLimit={"default": "1h", "max": "8h"})

    kube.wait_bound("short")
    assert kube.pod("short")["spec"]["activeDeadlineSeconds"] == 3600
    assert "from timeLimit.default" in wait_event(kube, "short", "TimeLimited")
    wait_told(kube, "long", "maintenance due before it would end")
    assert wait_told(kube, "vast", "allows it 8h")["reason"] == "OverTimeLimit"
    (window,) = json.loads(maintenance("list", "-o", "json").stdout)["windows"]
    assert window["inTheWay"] == [{"namespace": "default", "name": "old", "ends": None}]
    assert kube.get(node_manifest())["metadata"]["annotations"][MAINTENANCE].endswith(window["end"])

    daemon.wait_workers(1)
    assert daemon.request("/v1/check", {"cores": 1, "time": "9h"})[1]["verdict"] == "never"
    later = daemon.request("/v1/check", {"cores": 1, "time": "3h"})[1]
    assert later["verdict"] == "later"
    assert f"it is back at {window['end']}" in later["reasons"][-1]

    assert maintenance("remove", "node", "--from", window["start"]).returncode == 0
    kube.wait_bound("long")
    assert kube.pod("long")["spec"]["activeDeadlineSeconds"] == 3 * 3600
