"""One namespace's stuck binds must stop no other's."""

import json
import threading

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import NAMESPACES, pod_path
from tests.cluster.proxy import Fault
from tests.cluster.rig import LEASE
from tests.cluster.steps import bound_pods, wait_event
from tests.simulating import thing
from tests.waiting import wait_for


def whole_node(name):
    return pod_manifest(name, "400", nodeSelector={"kubernetes.io/hostname": "b"})


def test_stuck_namespaces_stop_no_other_before_or_after_a_crash_and_recover(kube, podyard, proxy):
    mended = threading.Event()
    faults = {"hanging": Fault(gate=mended, drop=True), "unwritable": Fault(422)}

    def choose(call):
        if call.path.endswith(("/binding", "/status")) and not mended.is_set():
            return faults.get(call.path.split("/")[4])
        return None

    proxy.choose = choose
    kube.create_many(node_manifest(name, "400", allocatable={"pods": "1000"}) for name in "ab")
    kube.create_many(thing("Namespace", name) for name in faults)
    kube.create_many(
        pod_manifest(f"{namespace}-{n}", "1", metadata={"namespace": namespace})
        for namespace, count in (("hanging", 40), ("unwritable", 100))
        for n in range(count)
    )
    first = podyard.run().wait_scheduling()
    wait_for(lambda: first.metric("podyard_throttled_namespaces") == 2, "the throttles")
    kube.create(whole_node("before"))
    kube.wait_bound("before", timeout=1)
    wait_event(kube, "before", "Scheduled")
    kube.delete(pod_path("before"))

    stuck = first.wait_logged("cannot reset a pod")[0]["pod"]
    assert "cannot be reset" in str(first.request(f"/v1/pods/{stuck}/explain")[1]["facts"])
    wait_for(lambda: "CannotReset" in str(first.request("/v1/notices")[1]), "a notice")

    def record():
        marks = kube.get(LEASE)["metadata"]["annotations"]
        return json.loads(marks.get("podyard/stuck-binds", "{}")).get("namespaces")

    assert wait_for(record, "the Lease to say where they are stuck") == {"unwritable": ["a"]}
    first.kill()
    kube.delete(f"{NAMESPACES}/hanging/pods")
    kube.create(whole_node("after"))
    second = podyard.run()
    kube.wait_bound("after")
    assert bound_pods(kube) == {"after"}

    mended.set()
    kube.wait_all_bound(timeout=300)
    wait_for(lambda: not second.metric("podyard_throttled_namespaces"), "the throttle to end")
