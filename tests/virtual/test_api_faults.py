"""Watches and binds when the API server, or the way to it, misbehaves."""

import json
import threading

from tests.builders import node_manifest, pod_manifest, stored
from tests.cluster.kube import pod_path
from tests.cluster.proxy import Fault
from tests.waiting import wait_for


def lists_of_pods(proxy):
    return [c for c in proxy.calls if c.path == "/api/v1/pods" and "watch" not in c.query]


def binds_of(proxy, name):
    return [call for call in proxy.calls if call.path == pod_path(name) + "/binding"]


def test_watches_survive_silence_expiry_and_strange_objects(kube, podyard, proxy):
    kube.create(node_manifest(cpu="4"))
    kube.create(pod_manifest("twin", "4", nodeName="node"))
    daemon = podyard.run(api={"watchTimeout": "1s"}).wait_scheduling()

    proxy.silence_watches()
    kube.create(pod_manifest("after-silence", None))
    kube.wait_bound("after-silence")
    assert len(lists_of_pods(proxy)) == 1, "it resumes from a bookmark or an event, with no list"

    # While it cannot watch, a pod is replaced by another of the same name.
    proxy.choose = lambda call: "watch" in call.query and Fault(410)
    proxy.silence_watches()
    kube.delete(pod_path("twin"))
    kube.create(pod_manifest("twin", "3"))
    wait_for(lambda: len(lists_of_pods(proxy)) > 1, "a new list")
    proxy.choose = lambda call: None
    kube.wait_bound("twin")

    version = kube.pod("twin")["metadata"]["resourceVersion"]
    strange = stored(pod_manifest("strange", "plenty", metadata={"resourceVersion": version}))

    def skipped():
        proxy.inject(json.dumps({"type": "ADDED", "object": strange}), "/pods")
        return daemon.logged("cannot read all of an object")

    assert wait_for(skipped, "the strange pod to be seen")[0]["name"] == "default/strange"
    proxy.inject("not JSON")
    proxy.expire_watches()
    kube.create(pod_manifest("last", "1"))
    kube.wait_bound("last")


def test_binds_come_through_every_kind_of_failure(kube, podyard, proxy):
    stall, overtaken = threading.Event(), threading.Event()
    first_tries = {
        "throttled": [Fault(429, retry_after=1)],
        "erring": [Fault(500)] * 5,
        "dropped": [Fault(drop=True)],
        "unanswered": [Fault(lose_reply=True)],
        "stalled": [Fault(gate=stall)],
        "overtaken": [Fault(gate=overtaken)],
    }
    proxy.choose = lambda call: (
        call.is_bind and (left := first_tries.get(call.path.split("/")[-2])) and left.pop()
    )
    kube.create(node_manifest(cpu="7"))
    kube.create_many(pod_manifest(name) for name in first_tries)
    daemon = podyard.run()

    wait_for(lambda: binds_of(proxy, "overtaken"), "the first binds")
    kube.create(pod_manifest("behind"))
    kube.wait_bound("behind")
    assert not kube.node_of("stalled"), "a stalled call holds up no later job"
    kube.patch(pod_path("overtaken"), {"metadata": {"labels": {"edited": "yes"}}})
    kube.wait_bound("overtaken")
    overtaken.set()
    stall.set()

    kube.wait_all_bound()
    first, second = binds_of(proxy, "throttled")[:2]
    assert second.at - first.at >= 1, "Retry-After is honoured"
    assert len(binds_of(proxy, "unanswered")) == 1
    assert not kube.events("overtaken", reason="FailedScheduling")
    assert daemon.metric("podyard_binds_total", result="outdated") >= 1


def test_reports_that_hang_or_fail_hold_up_no_others(kube, podyard, proxy):
    gate = threading.Event()
    faults = {"kube-public": Fault(gate=gate), "kube-node-lease": Fault(500)}

    def choose(call):
        is_report = call.path.endswith(("/events", "/status"))
        return is_report and faults.get(call.path.split("/")[4])

    proxy.choose = choose
    kube.create(node_manifest(allocatable={"pods": "400"}))
    kube.create_many(
        pod_manifest(f"pod-{i}", "9" if i % 2 else None, metadata={"namespace": namespace})
        for namespace in faults
        for i in range(140)
    )
    podyard.run(api={"timeout": "5m"})
    wait_for(lambda: any(call.path.endswith("/kube-public/events") for call in proxy.calls), "one")
    kube.create_many([pod_manifest("fits"), pod_manifest("waits", "9")])
    wait_for(lambda: kube.events("fits", reason="Scheduled"), "the event")
    wait_for(lambda: kube.condition("waits"), "the condition")
    gate.set()


def test_capacity_is_kept_until_a_late_bind_can_no_longer_land(kube, podyard, proxy):
    """The worker gives up on the call, but the call itself lives on and arrives much later."""
    late, resets = threading.Event(), threading.Event()

    def choose(call):
        if call.path == pod_path("slow") + "/binding":
            return Fault(gate=late)
        return call.path == pod_path("slow") + "/status" and not resets.is_set() and Fault(503)

    proxy.choose = choose
    kube.create(node_manifest(cpu="4"))
    kube.create(pod_manifest("slow", "4"))
    kube.create(pod_manifest("next", "4"))
    daemon = podyard.run(api={"timeout": "2s"})

    daemon.wait_logged("cannot reset a pod")
    assert not kube.node_of("next")
    resets.set()
    kube.wait_bound("next")
    late.set()
    wait_for(lambda: "Insufficient" in str(kube.condition("slow")), "slow to wait its turn")
    assert not kube.node_of("slow")


def test_a_bind_in_flight_is_called_back_when_its_node_is_cordoned(kube, podyard, proxy):
    gate = threading.Event()
    proxy.choose = lambda call: call.is_bind and Fault(gate=gate)
    first = kube.create(node_manifest("first"))
    kube.create(pod_manifest())
    podyard.run()
    wait_for(lambda: binds_of(proxy, "pod"), "the bind")

    kube.patch(first, {"spec": {"unschedulable": True}})
    wait_for(lambda: kube.events("pod", reason="BindReset"), "the reset")
    gate.set()
    kube.create(node_manifest("second"))
    assert kube.wait_bound("pod") == "second"
