"""Shares in a running daemon: seeing them, changing them, and keeping their past use."""

import json

import pytest

from tests.builders import node_manifest
from tests.groups import pod_of
from tests.waiting import wait_for

SHARES = {
    "science": {"guarantee": {"cpu": 12}},
    "vision": {"parent": "science", "guarantee": {"cpu": 2}, "caps": {"cpu": 3}},
}


@pytest.fixture
def cluster(kube):
    kube.create(node_manifest(cpu="8"))
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "vision"}})
    kube.create_many([pod_of("vision", f"train-{i}") for i in range(5)])


def share(daemon, name="vision"):
    status, reply = daemon.request("/v1/shares")
    rows = reply["shares"] if status == 200 else ()
    return next((row for row in rows if row["name"] == name), {"used": {}})


def wait_used(daemon, cpus):
    wait_for(lambda: share(daemon)["used"].get("cpu") == cpus, f"{cpus} CPUs in use")


def test_the_command_prints_the_tree_and_says_what_is_scaled_down(cluster, podyard, command):
    daemon = podyard.run(shares=SHARES).wait_scheduling()
    wait_used(daemon, "3")

    def shares(*arguments):
        return command("shares", "--server", daemon.url, *arguments)

    assert shares("--users").stdout.splitlines() == [
        "SHARE      WEIGHT  RESOURCE  GUARANTEE  CAP  USED  BORROWED  WAITING  PAST USE",
        "science    1       cpu       8          -    3     -         2        0.0%",
        "  vision   1       cpu       2          3    3     1         2        0.0%",
        "    (ada)          cpu       -          -    3     -         2        0.0%",
        "Guarantees are scaled down to fit the parent or the cluster: science from 12 cpu.",
    ]
    assert "vision,science,,1,cpu,2.0,3.0,3.0,1.0,2.0,0\n" in shares("-o", "csv").stdout
    assert json.loads(shares("-o", "json").stdout)["capacity"]["cpu"] == "8"
    assert "did you mean cpu" in shares("--resource", "cpus").stderr
    assert daemon.metric("podyard_share_waiting", share="science", resource="cpu") == 2
