"""The manual's plug-in and the shipped one, in a daemon and its worker."""

from tests import plugin_packages
from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import NODES, pod_path
from tests.cluster.steps import (
    HIGH,
    bound_pods,
    gang,
    terminating,
    wait_reason,
)
from tests.waiting import wait_for

HEAT, PRICE, BUDGET = "example.com/heat", "example.com/price", "example.com/budget"
PAID = {"annotations": {BUDGET: "7"}}
PLUGINS = [{"name": "node-metric", "options": {"annotation": HEAT, "hard": 90}}, {"name": "teams"}]


def test_plug_ins_steer_hold_and_annotate_pods(kube, podyard, tmp_path, monkeypatch):
    def annotate(path, key, value):
        kube.patch(path, {"metadata": {"annotations": {key: value}}})

    def verdict():
        return daemon.request("/v1/check", {"cores": 1})[1].get("verdict")

    def charged_to(name):
        kube.wait_bound(name)
        return kube.pod(name)["metadata"]["annotations"]["example.com/charged-to"]

    plugin_packages.install_documented(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    kube.create(HIGH)
    kube.create(node_manifest("a", "4"))
    annotate(f"{NODES}/a", HEAT, "95")
    kube.create(pod_manifest("first", metadata=PAID))
    daemon = podyard.run(plugins=PLUGINS)

    # A reading holds a pod, in a worker's check too, until it falls.
    assert wait_reason(kube, "first", f"({HEAT} is above 90)") == "Unschedulable"
    wait_for(lambda: verdict() == "later", "a check to see the heat")
    annotate(f"{NODES}/a", HEAT, "60")
    assert charged_to("first") == "7/a"
    wait_for(lambda: verdict() == "now", "a check to see it fall")

    # One member's refusal keeps its whole gang out, with no room held.
    members = gang("g", 3)
    kube.create_many(members)
    for name in ("g-0", "g-1"):
        annotate(pod_path(name), BUDGET, "8")
    assert wait_reason(kube, "g-2", "refused the bind: it names no budget.") == "RefusedByPlugin"
    assert wait_reason(kube, "g-0", "it names no budget") == "WaitingForGang"
    kube.create(pod_manifest("rest", "3", metadata=PAID))
    kube.wait_bound("rest")
    assert bound_pods(kube) == {"first", "rest"}
    annotate(pod_path("g-2"), BUDGET, "8")
    kube.delete(pod_path("rest"))
    assert [charged_to(f"g-{i}") for i in range(3)] == ["8/a"] * 3

    # A scorer that raises holds the pods that it raises on.
    reds = node_manifest("reds", "2", labels={"team": "red"})
    reds["metadata"]["annotations"] = {PRICE: "unknown"}
    kube.create(reds)
    kube.create(pod_manifest("red", labels={"team": "red"}, metadata=PAID))
    assert wait_reason(kube, "red", "score raised ValueError at teams.py:") == "PluginError"
    kube.create(pod_manifest("other", None, metadata=PAID))
    assert charged_to("other") == "7/a"
    annotate(f"{NODES}/reds", PRICE, "1")
    assert charged_to("red") == "7/reds"

    # Nobody is evicted for a pod that is refused.
    red = {"labels": {"team": "red"}, "nodeSelector": {"team": "red"}}
    kube.create(pod_manifest("urgent", "2", priorityClassName="high", **red))
    assert wait_reason(kube, "urgent", "it names no budget") == "RefusedByPlugin"
    refusals = daemon.metric("podyard_binds_stopped_total")
    wait_for(lambda: daemon.metric("podyard_binds_stopped_total") > refusals, "another try")
    assert not terminating(kube)
    annotate(pod_path("urgent"), BUDGET, "9")
    wait_for(lambda: terminating(kube) == {"red"}, "the eviction")
    kube.delete(pod_path("red"))
    assert charged_to("urgent") == "9/reds"
