"""What may change while a pod waits for its volumes, or while a watch of devices fails."""

import time

import pytest

from podyard.text import timestamp
from tests import device_builders as dra
from tests.builders import node_manifest, pod_manifest
from tests.cluster.extending import STOCK
from tests.cluster.steps import HIGH, terminating, wait_told
from tests.pure.yard import member_of
from tests.storage_builders import claim, mounts, storage_class
from tests.virtual.test_extender import ON, ask_to_filter
from tests.virtual.test_failing_watches import fail
from tests.virtual.test_volumes import provision, wait_selected
from tests.waiting import wait_for

DATA = {"volumes": mounts("data")}


@pytest.fixture(autouse=True)
def _cluster(kube):
    kube.create_many([HIGH, node_manifest("a"), storage_class(), claim("data")])
    kube.create(dra.device_class())
    kube.create(dra.resource_slice("a", 4))


def timed(name, cpu, seconds, **spec):
    return pod_manifest(name, cpu, activeDeadlineSeconds=seconds, restartPolicy="Never", **spec)


@pytest.mark.parametrize(("takes", "is_bound"), [(5, True), (200, False)])
def test_a_member_that_would_now_run_into_maintenance_is_not_bound(kube, podyard, takes, is_bound):
    window = f"{timestamp(time.time() + 660)}/{timestamp(time.time() + 4000)}"
    kube.patch(node_manifest("a"), {"metadata": {"annotations": {"podyard/maintenance": window}}})
    kube.create(timed("short", "1", 100, metadata=member_of("g", 2), **DATA))
    kube.create(timed("long", "1", 600, metadata=member_of("g", 2)))
    podyard.run()
    wait_selected(kube, "data")
    time.sleep(takes)
    provision(kube, "data", "a")
    time.sleep(10)
    assert bool(kube.node_of("long")) is is_bound


@pytest.mark.parametrize(("takes", "is_bound"), [(5, True), (250, False)])
def test_backfill_that_would_now_delay_a_reservation_is_not_bound(kube, podyard, takes, is_bound):
    kube.create(timed("old", "2", 400, nodeName="a"))
    kube.set_phase("old", "Running", startTime=timestamp(time.time()))
    kube.create(timed("big", "4", 100))
    podyard.run()
    time.sleep(70)
    kube.create(timed("small", "1", 300, **DATA))
    wait_selected(kube, "data")
    time.sleep(takes)
    provision(kube, "data", "a")
    time.sleep(10)
    assert bool(kube.node_of("small")) is is_bound


def test_a_pod_that_is_held_while_it_waits_gives_its_room_back(kube, podyard):
    pod = kube.create(pod_manifest("pod", "4", **DATA))
    podyard.run()
    wait_selected(kube, "data")
    kube.patch(pod, {"metadata": {"annotations": {"podyard/hold": "true"}}})
    kube.create(pod_manifest("next", "4"))
    assert wait_for(lambda: kube.node_of("next"), "the next pod to be bound", 30) == "a"


@pytest.mark.parametrize("path", ["/resourceclaims", "/resourceslices"])
def test_nobody_is_evicted_for_a_claim_until_it_can_be_written(kube, podyard, proxy, path):
    kube.create(dra.claim("c"))
    kube.create(pod_manifest("low", "4", nodeName="a"))
    podyard.run().wait_scheduling()
    fail(proxy, path, 500)
    proxy.expire_watches()
    time.sleep(15)
    kube.create(dra.pod_with("high", "c", cpu="4", priorityClassName="high"))
    time.sleep(60)
    wait_told(kube, "high", "is out of date")
    assert not terminating(kube)
    proxy.choose = lambda call: None
    assert wait_for(lambda: terminating(kube), "the eviction") == {"low"}


@pytest.mark.parametrize("claimed", ["two", "all", "shared", "unseen"])
def test_the_extender_holds_a_claim_to_its_cap(kube, podyard, proxy, claimed):
    shares = {"default": {"caps": {dra.GPUS: 2}}}
    daemon = podyard.run(extender=ON, shares=shares).wait_scheduling().wait_workers(1)
    if claimed == "unseen":
        fail(proxy, "/resourceclaims", 500)
        proxy.expire_watches()
        time.sleep(2)
    kube.create(dra.claim("c", dra.asking({"two": 2, "all": None}.get(claimed, 4))))
    pod = kube.create(dra.pod_with("p", "c", **STOCK))
    if claimed == "shared":
        kube.create(dra.pod_with("q", "c", **STOCK))
    time.sleep(2)
    assert ask_to_filter(daemon, pod, "a")["NodeNames"] == (["a"] if claimed == "two" else [])


def test_a_gang_with_the_same_limit_as_the_pod_beside_it_still_backfills(kube, podyard):
    kube.create(timed("old", "4", 200, nodeName="a"))
    kube.set_phase("old", "Running", startTime=timestamp(time.time()))
    members = [timed(name, "1", 3600, metadata=member_of("g", 2)) for name in ("g0", "g1")]
    for pod in timed("first", "2", 3600), timed("big", "4", 100), *members:
        kube.create(pod)
        time.sleep(2)
    podyard.run()
    time.sleep(100)
    kube.set_phase("old", "Succeeded")
    assert [kube.wait_bound(name) for name in ("first", "g0", "g1")] == ["a"] * 3


def test_a_preemptor_keeps_its_room_through_a_short_failure_of_a_watch(kube, podyard, proxy):
    kube.create(dra.claim("c"))
    kube.create(pod_manifest("low", "4", nodeName="a"))
    kube.create(dra.pod_with("high", "c", cpu="4", priorityClassName="high"))
    podyard.run()
    wait_for(lambda: terminating(kube), "the eviction")
    kube.create(pod_manifest("filler", "4"))
    fail(proxy, "/resourceslices", 500)
    proxy.expire_watches()
    time.sleep(20)
    kube.set_phase("low", "Failed")
    time.sleep(3)
    proxy.choose = lambda call: None
    assert (kube.wait_bound("high"), kube.node_of("filler")) == ("a", None)


def test_a_cap_on_another_resource_does_not_stop_an_extender_pod(kube, podyard, proxy):
    fail(proxy, "/resourceslices", 403)
    daemon = podyard.run(extender=ON, shares={"default": {"caps": {"example.com/fpga": 2}}})
    daemon.wait_scheduling().wait_workers(1)
    kube.create(dra.claim("c"))
    pod = kube.create(dra.pod_with("p", "c", **STOCK))
    time.sleep(2)
    assert ask_to_filter(daemon, pod, "a")["NodeNames"] == ["a"]
