"""Devices in totals, in packing, and together with gangs, guarantees and caps."""

import pytest

from podyard.cli import spelling
from podyard.settings.shares import Share
from tests.builders import node_manifest, pod_manifest
from tests.device_builders import (
    DRIVER,
    GPUS,
    asking,
    device_class,
    pod_with,
    resource_slice,
    template,
)
from tests.pure.test_devices import add, cluster_of, run
from tests.pure.yard import member_of, settle


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def test_a_device_that_many_nodes_reach_counts_once():
    fabrics = [resource_slice(None, 2, name, allNodes=True) for name in ("east", "west")]
    scheduler = cluster_of(*map(node_manifest, "ab"), resource_slice("c", 1), *fabrics)
    add(scheduler, template("t", asking(3)), pod_with("pod", templates=["t"], **on("b")))
    assert run(scheduler) == {"pod": "b"}
    view = scheduler.view
    assert view.capacity.of_pool()[GPUS] == view.capacity.offered()[GPUS] == 5
    assert view.capacity.allocatable(GPUS).tolist() == [1, 3, 1]
    assert view.capacity.free(GPUS).tolist() == [1, 0, 1]
    assert [view.node_status(view.nodes[n]).allocatable[GPUS] for n in "abc"] == ["1", "3", "1"]
    add(scheduler, resource_slice(None, 1, "west", allNodes=True))
    assert view.capacity.of_pool()[GPUS] == 4


@pytest.mark.parametrize(("driver", "expected"), [("gpu.example.com", "b"), ("nic.example", "a")])
def test_packing_keeps_off_accelerators_before_any_pod_needs_one(driver, expected):
    devices = resource_slice("a", 1, driver=driver)
    scheduler = cluster_of(devices, node_manifest("b"), pod_manifest("plain"))
    assert settle(scheduler) == {"plain": expected}
    assert not scheduler.view.devices.in_use


def test_the_devices_of_a_gpu_driver_are_listed_as_gpus():
    scheduler = cluster_of(resource_slice("a", 2), classes=[device_class(DRIVER)])
    add(scheduler, template("t", asking(2, of=DRIVER)), pod_with("pod", templates=["t"]))
    run(scheduler)
    status = scheduler.view.node_status(scheduler.view.nodes["a"])
    assert (status.state, spelling.gpus(status.used)) == ("full", 2)


def test_a_gang_is_held_to_the_devices_that_all_nodes_share():
    fabric = resource_slice(None, 3, "fabric", allNodes=True)
    scheduler = cluster_of(*map(node_manifest, "abc"), fabric, template("t", asking(2)))
    add(scheduler, *(pod_with(n, templates=["t"], metadata=member_of("g", 2)) for n in "pq"))
    assert settle(scheduler) == {}
    add(scheduler, resource_slice(None, 4, "fabric", allNodes=True))
    assert sorted(run(scheduler)) == ["p", "q"]


@pytest.mark.parametrize("remote", [False, True])
def test_a_gang_reclaims_its_guarantee_of_devices(remote):
    slices = [resource_slice(n, 2) for n in "ab"]
    if remote:
        slices = [*map(node_manifest, "ab"), resource_slice(None, 4, "fabric", allNodes=True)]
    shares = {"owner": Share(guarantee={GPUS: "2"}), "default": Share()}
    templates = template("t"), template("t", namespace="owner")
    scheduler = cluster_of(*slices, *templates, shares=shares)
    add(scheduler, *(pod_with(f"b{n}", templates=["t"], **on("ab"[n % 2])) for n in range(4)))
    assert len(run(scheduler)) == 4
    member = member_of("g", 2) | {"namespace": "owner"}
    add(scheduler, *(pod_with(name, templates=["t"], metadata=member) for name in "pq"))
    scheduler.tick(10_000.0)
    settle(scheduler)
    victims = {v.uid: v for name in "pq" for v in scheduler.view.nomination(name).victims}
    assert len(victims) == 2
    for victim in victims.values():
        scheduler.forget(victim)
    run(scheduler)
    assert {"p", "q"} <= scheduler.view.bound.keys()


def test_a_cap_on_devices_holds_for_a_gang_as_a_whole():
    shares = {"default": Share(caps={GPUS: "3"})}
    scheduler = cluster_of(resource_slice("a", 8), template("t", asking(2)), shares=shares)
    add(scheduler, *(pod_with(n, templates=["t"], metadata=member_of("g", 2)) for n in "pq"))
    assert settle(scheduler) == {}
    add(scheduler, pod_with("lone", templates=["t"]))
    assert run(scheduler) == {"lone": "a"}
