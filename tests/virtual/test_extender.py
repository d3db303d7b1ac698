"""The extender's routes, called as kube-scheduler calls them."""

import threading

from tests.builders import node_manifest, pod_manifest
from tests.cluster.extending import guest
from tests.cluster.proxy import Fault
from tests.cluster.steps import (
    nomination,
    wait_told,
)
from tests.pure.yard import member_of
from tests.waiting import wait_for

ON = {"enabled": True}


def pool(kube, name, count, cpu="4"):
    """The node selector of some new nodes."""
    kube.create_many(node_manifest(f"{name}-{i}", cpu, labels={"pool": name}) for i in range(count))
    return {"nodeSelector": {"pool": name}}


def ask_to_bind(daemon, pod, node, **changes):
    names = pod["metadata"]
    body = {"PodName": names["name"], "PodNamespace": "default", "PodUID": names["uid"]}
    status, reply = daemon.request("/scheduler/bind", {**body, "Node": node, **changes})
    assert status == 200
    return reply["Error"]


def ask_to_filter(daemon, pod, *nodes):
    status, reply = daemon.request("/scheduler/filter", {"Pod": pod, "NodeNames": nodes})
    assert (status, reply["Error"]) == (200, "")
    return reply


def test_bind_is_exact_whatever_the_watch_and_the_api_server_do(kube, podyard, proxy):
    daemon = podyard.run(extender=ON).wait_scheduling().wait_workers(1)
    assert daemon.request("/scheduler/bind", b"{")[0] == 400

    kube.create(node_manifest("slow"))
    late, gate = kube.create(guest("late", "4")), threading.Event()
    proxy.choose = lambda call: Fault(gate=gate) if call.is_bind else None
    assert "not confirmed within 3 s" in ask_to_bind(daemon, late, "slow")
    wait_for(lambda: "podyard/reset" in kube.pod("late")["metadata"].get("annotations", {}), "it")
    gate.set()
    wait_for(lambda: daemon.metric("podyard_worker_api_calls_total", code="409"), "the fence")
    assert not kube.node_of("late")
    kube.delete(late)

    proxy.choose = lambda call: None
    proxy.silence_watches()
    kube.create(node_manifest("unseen"))
    one, two = kube.create_many([guest("one", "3"), guest("two", "3")])
    reply = ask_to_filter(daemon, one, "unseen", "absent")
    assert reply["NodeNames"] == ["unseen"]
    assert reply["FailedAndUnresolvableNodes"] == {"absent": "podyard: there is no such node"}
    assert "no pod with that name and UID" in ask_to_bind(daemon, one, "unseen", PodUID="other")
    assert ask_to_bind(daemon, one, "unseen") == ""
    assert kube.node_of("one") == "unseen"
    refused = ask_to_filter(daemon, two, "unseen")
    assert refused["FailedNodes"] == {"unseen": "podyard: Insufficient cpu"}
    assert ask_to_bind(daemon, two, "unseen") == "podyard: Insufficient cpu"


def test_room_is_let_go_if_the_gang_is_not_brought(kube, podyard):
    pool(kube, "node", 2)
    daemon = podyard.run(extender=ON | {"holdTimeout": "2s"}).wait_scheduling().wait_workers(1)
    pods = kube.create_many(guest(f"rank-{i}", "4", metadata=member_of("mpi", 2)) for i in (0, 1))
    kept = wait_for(lambda: ask_to_filter(daemon, pods[1], "node-0", "node-1")["NodeNames"], "room")
    assert len(kept) == 1
    wait_for(lambda: [nomination(kube, "rank-1")] == kept, "the nomination")
    kube.create(pod_manifest("own", "4"))
    wait_told(kube, "own", "Insufficient cpu")
    kube.wait_bound("own")
    wait_for(lambda: not nomination(kube, "rank-1"), "the nomination to end")
    wait_for(lambda: kube.events("rank-0", reason="HoldLapsed"), "the event")
    assert "cannot be placed whole" in ask_to_bind(daemon, pods[0], "node-1")


def test_a_new_leader_fences_off_guests_and_wakes_those_that_were_held(kube, podyard):
    pool(kube, "node", 1)
    held, _ = kube.create_many([guest("held"), guest("asked")])
    condition = {"type": "PodScheduled", "status": "False", "message": "1 podyard: paused"}
    kube.patch(held, {"status": {"conditions": [condition]}}, "status")
    podyard.run(extender=ON, lease={"enabled": False}).wait_scheduling()
    assert "podyard/reset" in kube.pod("asked")["metadata"]["annotations"]
    wait_for(lambda: nomination(kube, "held") == "node-0", "the held pod to be woken")
    assert not nomination(kube, "asked")
