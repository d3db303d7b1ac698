"""A guarantee that is added to a running daemon, on a real API server."""

import json
import time

from tests.builders import node_manifest
from tests.cluster.kube import pod_path
from tests.groups import pod_of
from tests.waiting import wait_for


def test_a_new_guarantee_takes_back_just_its_room(kube, podyard):
    for name in ("owner", "borrower"):
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    kube.create(node_manifest(cpu="4"))
    for number in range(4):
        kube.create(pod_of("borrower", f"old-{number}", nodeName="node"))
        started = f"2020-01-0{number + 1}T00:00:00Z"
        kube.set_phase(f"old-{number}", "Running", "borrower", startTime=started)
    daemon = podyard.run().wait_scheduling()
    settings = json.loads(daemon.config.read_text())
    daemon.config.write_text(
        json.dumps(settings | {"shares": {"owner": {"guarantee": {"cpu": 1}}}})
    )
    daemon.wait_logged("reloaded")

    def leaving():
        pods = kube.get("/api/v1/namespaces/borrower/pods")["items"]
        return [pod["metadata"]["name"] for pod in pods if "deletionTimestamp" in pod["metadata"]]

    began = time.monotonic()
    kube.create_many([pod_of("owner", "within"), pod_of("owner", "beyond", "2")])
    assert wait_for(leaving, "the eviction") == ["old-3"]
    kube.delete(pod_path("old-3", "borrower"))
    kube.wait_bound("within", "owner")
    print(f"reclaimed in {time.monotonic() - began:.2f} s")
    assert not leaving()
    shares = {share["name"]: share for share in daemon.request("/v1/shares")[1]["shares"]}
    assert (shares["owner"]["used"]["cpu"], shares["owner"]["waiting"]["cpu"]) == ("1", "2")
    assert shares["borrower"]["borrowed"]["cpu"] == "3"
