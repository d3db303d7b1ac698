"""Taking over from a leader whose Bindings may still land."""

import json

import pytest

from podyard.daemon.leader.election import Election
from tests.builders import pod_manifest
from tests.cluster.extending import STOCK
from tests.cluster.rig import LEASE
from tests.cluster.steps import wait_told
from tests.storage_builders import mounts
from tests.virtual.webhook import HANG, REFUSED, crowd, obstruct, pool, refuse
from tests.waiting import wait_for

HELD_BACK = "room held back for a pod that could not be reset"


@pytest.fixture
def take_over(podyard):
    """Starts a daemon with no Lease, which must assume that the last leader crashed."""
    return lambda: podyard.run(lease={"enabled": False}, extender={"enabled": True})


def on(node, name, cpu):
    return pod_manifest(name, cpu, nodeSelector={"pool": node})


def lease_note(kube, key):
    return (kube.get(LEASE) or {"metadata": {}})["metadata"].get("annotations", {}).get(key)


@pytest.mark.parametrize("scheduler", ["podyard", "default-scheduler"])
@pytest.mark.parametrize("fault", [HANG, REFUSED], ids=["hang", "refused"])
def test_a_pod_that_cannot_be_reset_holds_back_only_its_own_capacity(
    kube, proxy, take_over, fault, scheduler
):
    spec = {"nodeSelector": {"pool": "a"}, "schedulerName": scheduler, "priority": -1}
    (stuck,) = crowd(kube, "bad", 1, "3", **spec)
    others = on("a", "large", "2"), on("a", "small", "1"), on("b", "elsewhere", "4")
    kube.create_many([pool("a"), pool("b"), *others])
    obstruct(proxy, ["bad"], binding=HANG, status=fault)
    take_over()
    assert (kube.wait_bound("small"), kube.wait_bound("elsewhere")) == ("a", "b")
    wait_told(kube, "large", "0/2 nodes" if scheduler == "podyard" else HELD_BACK)
    kube.delete(stuck)
    kube.wait_bound("large")


def test_a_pod_that_cannot_be_reset_may_be_bound_in_its_own_capacity(kube, proxy, take_over):
    kube.create_many([pool("a"), pool("b")])
    crowd(kube, "bad", 1, "4")
    obstruct(proxy, ["bad"], status=REFUSED)
    take_over()
    kube.wait_bound("bad-0", "bad")
    kube.create(pod_manifest("next", "4"))
    kube.wait_bound("next")


def test_a_pod_that_cannot_be_reset_is_reported_and_keeps_binds_unsettled(kube, proxy, take_over):
    def facts():
        return str(daemon.request("/v1/pods/bad/bad-0/explain")[1]["facts"])

    kube.create(pool("a"))
    crowd(kube, "bad", 1, "4", **STOCK)
    obstruct(proxy, ["bad"], status=REFUSED)
    daemon = take_over().wait_scheduling()
    (event,) = wait_for(lambda: kube.events("bad-0", "bad", "CannotReset"), "the event")
    assert "injected" in event["message"]
    assert event["message"] in facts()
    assert not daemon.request("/v1/pause", b"")[1]["settled"]
    obstruct(proxy, [])
    wait_for(lambda: not daemon.metric("podyard_unresettable_pods"), "the reset")
    assert daemon.request("/v1/pause", b"")[1]["settled"]


def test_a_pod_too_large_for_any_write_holds_back_nothing(kube, objects, monkeypatch, take_over):
    kube.create_many([pool("a"), pod_manifest("next", "4")])
    crowd(kube, "bad", 1, "4", **STOCK)
    too_large = 500, "etcdserver: request is too large"
    refuse(objects, monkeypatch, lambda path, _: path.endswith("/bad-0/status") and too_large)
    take_over()
    kube.wait_bound("next")


@pytest.mark.parametrize("count", [2, 40])
def test_the_last_leaders_record_keeps_the_other_nodes_free(kube, podyard, proxy, count):
    def recorded_nodes():
        record = json.loads(lease_note(kube, "podyard/stuck-binds") or "{}")
        return [*record.get("pods", {}).values(), *record.get("namespaces", {}).values()]

    kube.create_many([pool("a", "100"), pool("b", "100")])
    crowd(kube, "bad", count, "1")
    obstruct(proxy, ["bad"], binding=REFUSED, status=REFUSED)
    first = podyard.run()
    wait_for(lambda: recorded_nodes() == [["a"]] * (1 if count > 16 else count), "the record")
    first.kill()

    obstruct(proxy, ["bad"], binding=HANG, status=REFUSED)
    kube.create(pod_manifest("whole-node", "100", priority=1, preemptionPolicy="Never"))
    second = podyard.run()
    assert kube.wait_bound("whole-node") == "b"
    assert second.metric("podyard_throttled_namespaces") == (count > 16)


def test_a_pod_whose_capacity_another_scheduler_took_is_reset_too(kube, take_over):
    foreign = pod_manifest("foreign", "4", schedulerName="other", nodeName="a")
    kube.create_many([pool("a"), foreign, pod_manifest("ours", "4")])
    take_over()
    wait_for(lambda: "podyard/reset" in kube.pod("ours")["metadata"].get("annotations", {}), "it")


def test_a_mark_that_the_watch_never_reaches_is_not_waited_for_or_passed_on(kube, podyard):
    mark, unreachable = "podyard/released-clean", str(10**15)
    assert podyard.run().wait_scheduling().stop() == 0
    kube.patch(LEASE, {"metadata": {"annotations": {mark: unreachable}}})
    kube.create_many([pool("a"), pod_manifest()])
    daemon = podyard.run()
    kube.wait_bound("pod")
    assert daemon.metric("podyard_resets_total", cause="takeover")
    assert daemon.stop() == 0
    assert int(lease_note(kube, mark)) < int(unreachable)


def test_an_unwritable_pod_that_had_no_binding_holds_back_nothing(kube, podyard, proxy):
    kube.create_many([pool("a"), pool("b")])
    crowd(kube, "bad", 1, "4", volumes=mounts("absent"))
    obstruct(proxy, ["bad"], status=REFUSED)
    for term in range(2):
        leader = podyard.run().wait_scheduling()
        leader.wait_logged("cannot report on pods")
        written = f'"term":{term}'
        wait_for(lambda w=written: w in (lease_note(kube, "podyard/stuck-binds") or ""), "it")
        leader.kill()
    kube.create(pod_manifest("next", "100m"))
    podyard.run()
    kube.wait_bound("next")


def test_a_pod_is_dropped_from_the_record_before_it_is_bound(kube, podyard, proxy):
    def record():
        return lease_note(kube, "podyard/stuck-binds") or ""

    uid = crowd(kube, "bad", 1, "4")[0]["metadata"]["uid"]
    obstruct(proxy, ["bad"], status=REFUSED)
    podyard.run()
    wait_for(lambda: uid in record(), "the record")
    at_binds = []
    proxy.choose = lambda call: call.is_bind and at_binds.append(uid in record())
    kube.create(pool("a"))
    kube.wait_bound("bad-0", "bad")
    assert at_binds == [False]


def test_a_pod_is_bound_although_dropping_it_from_the_record_crashed(
    kube, podyard, proxy, monkeypatch
):
    def crash_once(*_):
        monkeypatch.setattr(Election, "record_stuck", record_stuck)
        raise OverflowError("too vast")

    uid = crowd(kube, "bad", 1, "4")[0]["metadata"]["uid"]
    obstruct(proxy, ["bad"], status=REFUSED)
    podyard.run()
    wait_for(lambda: uid in (lease_note(kube, "podyard/stuck-binds") or ""), "the record")
    record_stuck = Election.record_stuck
    monkeypatch.setattr(Election, "record_stuck", crash_once)
    kube.create(pool("a"))
    kube.wait_bound("bad-0", "bad")
    assert podyard.take_tracebacks()
