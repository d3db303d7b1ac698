"""The extender's routes, called as kube-scheduler calls them."""

import threading

from tests.builders import node_manifest, pod_manifest
from tests.cluster.extending import STOCK, extender_pod
from tests.cluster.kube import NODES
from tests.cluster.proxy import Fault
from tests.cluster.steps import (
    HIGH,
    gang,
    names,
    nomination,
    urgent,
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
    late, gate = kube.create(extender_pod("late", "4")), threading.Event()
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
    one, two = kube.create_many([extender_pod("one", "3"), extender_pod("two", "3")])
    reply = ask_to_filter(daemon, one, "unseen", "absent")
    assert reply["NodeNames"] == ["unseen"]
    assert reply["FailedAndUnresolvableNodes"] == {"absent": "podyard: there is no such node"}
    assert "no pod with that name and UID" in ask_to_bind(daemon, one, "unseen", PodUID="other")
    assert ask_to_bind(daemon, one, "unseen") == ""
    assert kube.node_of("one") == "unseen"
    refused = ask_to_filter(daemon, two, "unseen")
    assert refused["FailedNodes"] == {"unseen": "podyard: Insufficient cpu"}
    assert ask_to_bind(daemon, two, "unseen") == "podyard: Insufficient cpu"


def test_capacity_is_let_go_if_the_gang_is_not_brought(kube, podyard):
    pool(kube, "node", 2)
    daemon = podyard.run(extender=ON | {"holdTimeout": "2s"}).wait_scheduling().wait_workers(1)
    pods = kube.create_many(
        extender_pod(f"rank-{i}", "4", metadata=member_of("mpi", 2)) for i in (0, 1)
    )
    kept = wait_for(lambda: ask_to_filter(daemon, pods[1], "node-0", "node-1")["NodeNames"], "room")
    assert len(kept) == 1
    wait_for(lambda: [nomination(kube, "rank-1")] == kept, "the nomination")
    kube.create(pod_manifest("own", "4"))
    wait_told(kube, "own", "Insufficient cpu")
    kube.wait_bound("own")
    wait_for(lambda: not nomination(kube, "rank-1"), "the nomination to end")
    wait_for(lambda: kube.events("rank-0", reason="HoldLapsed"), "the event")
    assert "cannot be placed whole" in ask_to_bind(daemon, pods[0], "node-1")


def test_a_new_leader_fences_off_extender_pods_and_wakes_those_that_were_held(kube, podyard):
    pool(kube, "node", 1)
    held, _ = kube.create_many([extender_pod("held"), extender_pod("asked")])
    condition = {"type": "PodScheduled", "status": "False", "message": "1 podyard: paused"}
    kube.patch(held, {"status": {"conditions": [condition]}}, "status")
    podyard.run(extender=ON, lease={"enabled": False}).wait_scheduling()
    assert "podyard/reset" in kube.pod("asked")["metadata"]["annotations"]
    wait_for(lambda: nomination(kube, "held") == "node-0", "the held pod to be woken")
    assert not nomination(kube, "asked")


def ask_to_preempt(daemon, pod, **victims):
    """Return the nodes on which kube-scheduler may evict those victims."""
    proposed = {
        node: {"Pods": [{"UID": victim["metadata"]["uid"]}]} for node, victim in victims.items()
    }
    body = {"Pod": pod, "NodeNameToMetaVictims": proposed}
    return [*daemon.request("/scheduler/preempt", body)[1]["NodeNameToMetaVictims"]]


def schedule(kube, daemon, pod):
    """Do what kube-scheduler does, and return the node, or None if no node passes the filter."""
    offered = sorted(names(kube.list(NODES)))
    if not (passed := ask_to_filter(daemon, pod, *offered)["NodeNames"]):
        return None
    scores = daemon.request("/scheduler/prioritize", {"Pod": pod, "NodeNames": passed})[1]
    node = max(scores, key=lambda score: score["Score"])["Host"]
    assert ask_to_bind(daemon, pod, node) == ""
    return node


def test_pods_are_packed_and_a_gang_goes_whole(kube, podyard):
    pool(kube, "node", 3)
    blocker = kube.create(extender_pod("blocker", nodeName="node-2"))
    daemon = podyard.run(extender=ON).wait_scheduling().wait_workers(1)
    plain = kube.create(extender_pod("plain"))
    assert schedule(kube, daemon, plain) == kube.node_of("plain") == "node-2"

    members = kube.create_many(gang("mpi", 3, cpu="4", **STOCK))
    assert [schedule(kube, daemon, member) for member in members] == [None] * 3
    kube.delete(blocker)
    kube.delete(plain)
    wait_for(lambda: all(nomination(kube, name) for name in names(members)), "them to be woken")
    nodes = {schedule(kube, daemon, kube.get(member)) for member in members}
    assert nodes == {"node-0", "node-1", "node-2"}


def test_a_pause_turns_pods_away_and_the_resume_calls_them_back(kube, podyard):
    pool(kube, "node", 1)
    daemon = podyard.run(extender=ON).wait_scheduling().wait_workers(1)
    daemon.request("/v1/pause", {})
    pod = kube.create(extender_pod("pod"))
    assert "paused" in ask_to_filter(daemon, pod, "node-0")["FailedAndUnresolvableNodes"]["node-0"]
    daemon.request("/v1/resume", {})
    wait_for(lambda: nomination(kube, "pod"), "the pod to be woken")
    assert schedule(kube, daemon, kube.get(pod)) == "node-0"


def test_only_a_pod_that_would_then_be_bound_may_preempt(kube, podyard):
    kube.create_many([HIGH, node_manifest()])
    low = kube.create(pod_manifest("low", "4", nodeName="node"))
    daemon = podyard.run(extender=ON).wait_scheduling().wait_workers(1)
    lonely = kube.create(urgent("lonely", "4", metadata=member_of("half", 2), **STOCK))
    assert ask_to_preempt(daemon, lonely, node=low) == []

    pod = kube.create(urgent("urgent", "4", **STOCK))
    assert schedule(kube, daemon, pod) is None
    assert ask_to_preempt(daemon, pod, node=low) == ["node"]
    kube.patch(pod, {"status": {"nominatedNodeName": "node"}}, "status")
    kube.delete(low)
    kube.create(pod_manifest("replacement", "2"))
    wait_told(kube, "replacement", "0/1 nodes are available")
    assert schedule(kube, daemon, kube.get(pod)) == "node"
