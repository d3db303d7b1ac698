"""Claims and volumes together with gangs, guarantees, preemption, reservations and moves."""

import pytest
from msgspec.structs import replace

from podyard.scheduler.values.steps import to_the_end
from podyard.settings.shares import Share
from podyard.simulator import devices as controller
from tests import storage_builders as storage
from tests.builders import node_manifest, pod_manifest
from tests.device_builders import (
    GPUS,
    asking,
    at_least,
    claim,
    decoded,
    device,
    device_class,
    having,
    pod_with,
    resource_slice,
    template,
)
from tests.pure.test_defragmentation import moves, owned
from tests.pure.test_devices import add, cluster_of, run
from tests.pure.yard import HOST, member_of, scheduler_with, settle
from tests.simulating import report

NOW = 1_800_000_000
LAB = {"metadata": {"namespace": "lab"}}
FABRIC = [node_manifest("a"), node_manifest("b"), template("one")]


def start_all(scheduler, *manifests):
    scheduler.tick(NOW)
    add(scheduler, *manifests)
    run(scheduler)
    for pod in list(scheduler.view.bound.values()):
        scheduler.observe(replace(pod, started=NOW))


def end(scheduler, name):
    controller.release(scheduler, pod := scheduler.view.bound[name])
    scheduler.forget(pod)


def starts(*manifests):
    return {p["name"]: p["started"] for p in report("--timeline", given=list(manifests))["pods"]}


def mounting(name, cpu, *claims, limit=600, **spec):
    spec |= {"restartPolicy": "Never", "activeDeadlineSeconds": limit}
    return pod_manifest(name, cpu, volumes=storage.mounts(*claims), **spec)


def one_local_volume():
    local = storage.storage_class(provisioner=storage.NO_PROVISIONER), storage.volume("v", on="a")
    return [node_manifest("a"), *local, storage.claim("c1"), storage.claim("c2")]


def test_a_gang_is_placed_though_its_first_member_would_take_anothers_only_device():
    devices = [device("l0"), device("l1"), device("s0", "40Gi"), device("s1", "40Gi")]
    templates = template("any"), template("large", asking(2, at_least("80Gi")))
    scheduler = cluster_of(resource_slice("a", devices), *templates)
    add(scheduler, pod_with("lead", templates=["any"], cpu="2", metadata=member_of("g", 2)))
    add(scheduler, pod_with("worker", templates=["large"], metadata=member_of("g", 2)))
    assert settle(scheduler) == {"lead": "a", "worker": "a"}


@pytest.mark.parametrize(("guaranteed", "reclaims"), [(2, True), (1, False)])
@pytest.mark.parametrize("asks", ["for all", "for either", "with another pod"])
def test_a_claim_reclaims_only_if_all_that_it_gets_is_guaranteed(asks, guaranteed, reclaims):
    either = [asking(1, at_least("80Gi")), asking(2)]
    scheduler = cluster_of(
        resource_slice("a", [device("g0", "40Gi"), device("g1", "40Gi")]),
        *(resource_slice("b", [device("large")]), template("one")),
        template("for all", asking(None), namespace="lab"),
        template("for either", either, namespace="lab"),
        claim("c", asking(2), namespace="lab"),
        shares={"lab": Share(guarantee={GPUS: guaranteed})},
    )
    on_a = {"nodeSelector": {HOST: "a"}}
    start_all(scheduler, *(pod_with(n, templates=["one"], **on_a) for n in ("l1", "l2")))
    scheduler.tick(NOW + 3600)
    if asks == "with another pod":
        add(scheduler, *(pod_with(name, "c", **on_a, **LAB) for name in ("first", "second")))
    else:
        add(scheduler, pod_with("first", templates=[asks], **on_a, **LAB))
    settle(scheduler)
    assert bool(scheduler.view.nomination("first")) is reclaims


@pytest.mark.parametrize(("devices", "placed"), [(2, 2), (3, 0)])
def test_unpreemptible_pods_may_share_a_claim_within_their_guarantee(devices, placed):
    shares = {"default": Share(guarantee={GPUS: 2})}
    scheduler = cluster_of(resource_slice("a", 4), claim("c", asking(devices)), shares=shares)
    marks = {"annotations": {"podyard/preemptible": "false"}}
    add(scheduler, *(pod_with(name, "c", metadata=marks) for name in ("p", "q")))
    assert len(run(scheduler)) == placed


def test_a_preemptor_keeps_the_only_volume_while_its_victim_leaves():
    scheduler = scheduler_with([])
    start_all(scheduler, *one_local_volume(), mounting("low", "2"))
    add(scheduler, mounting("high", "3", "c1", priority=100))
    settle(scheduler)
    add(scheduler, pod_manifest("late", None, volumes=storage.mounts("c2")))
    assert settle(scheduler) == {}
    end(scheduler, "low")
    assert settle(scheduler) == {"high": "a"}


@pytest.mark.parametrize(("devices", "is_kept"), [(2, True), (8, False)])
def test_a_preemptor_keeps_scarce_devices_that_other_nodes_reach(devices, is_kept):
    fabric = resource_slice(None, devices, "fabric", allNodes=True)
    scheduler, on_a = cluster_of(fabric, *FABRIC, template("two", asking(2))), {HOST: "a"}
    low = (pod_with(name, templates=["one"], cpu="2", nodeSelector=on_a) for name in ("l1", "l2"))
    start_all(scheduler, *low)
    add(scheduler, pod_with("high", templates=["two"], cpu="4", priority=100, nodeSelector=on_a))
    settle(scheduler)
    end(scheduler, "l1")
    add(scheduler, pod_with("late", templates=["one"]))
    assert run(scheduler) == ({} if is_kept else {"late": "b"})
    end(scheduler, "l2")
    assert run(scheduler) == {"high": "a"}


def partitioned():
    def part(name, size):
        drawn = [{"counterSet": "gpu", "counters": {"memory": {"value": f"{size}Gi"}}}]
        return device(name, f"{size}Gi", {"size": size}, consumesCounters=drawn)

    pool = {"name": "a", "resourceSliceCount": 2}
    counters = [{"name": "gpu", "counters": {"memory": {"value": "80Gi"}}}]
    parts = [part("whole", 80), *(part(f"p{n}", 20) for n in range(4))]
    return [
        *(node_manifest("a"), resource_slice("a", parts, "parts", pool)),
        resource_slice("a", [], "counters", pool, sharedCounters=counters),
        template("one", asking(1, having("size", 20))),
        template("big", asking(1, having("size", 80))),
    ]


def networked():
    return [*FABRIC, resource_slice(None, 4, "fabric", allNodes=True), template("big", asking(4))]


@pytest.mark.parametrize("cluster", [partitioned, networked])
def test_a_stream_of_small_claims_does_not_starve_a_large_one(cluster):
    def arriving(name, kind, at):
        marks = {"podyard/arrives-after": f"{at}s", "podyard/time-limit": "10m"}
        return pod_with(name, templates=[kind], metadata={"annotations": marks})

    stream = (arriving(f"s{n}", "one", 200 * n) for n in range(12))
    started = starts(device_class(), *cluster(), arriving("big", "big", 450), *stream)
    assert started["big"] == 1000
    assert None not in started.values()


def test_a_pod_that_names_its_claim_is_not_moved():
    scheduler = cluster_of(resource_slice("n0", 2), claim("c"), template("two", asking(2)))
    start_all(scheduler, pod_with("small", "c", metadata=owned("small")))
    add(scheduler, resource_slice("n1", 1), node_manifest("n1"), pod_with("big", templates=["two"]))
    scheduler.tick(NOW + 600)
    settle(scheduler)
    assert not moves(scheduler)


def one_volume_for_two_claims():
    pods = mounting("old", "4"), mounting("p1", "1", "c1"), mounting("p2", "1", "c2")
    return [*one_local_volume(), *pods], {"p1": 600}


def one_claim_for_two_pods():
    cluster = node_manifest("a"), node_manifest("b"), storage.storage_class(), storage.claim("c")
    old = mounting("old", "4"), mounting("older", "4", limit=700)
    new = mounting("p1", "4", "c"), mounting("p2", "4", "c")
    return [*cluster, *old, *new], {"p1": 600, "p2": 1200}


@pytest.mark.parametrize("case", [one_volume_for_two_claims, one_claim_for_two_pods])
def test_estimates_follow_the_volumes_that_earlier_pods_will_bind(case):
    (manifests, expected), scheduler = case(), scheduler_with([])
    start_all(scheduler, *manifests)
    to_the_end(scheduler.view.update_forecast())
    assert {uid: at - NOW for uid, at in scheduler.view.forecast.starts.items()} == expected
    assert {name: at for name, at in starts(*manifests).items() if at} == expected


def test_two_preemptors_on_one_fabric_evict_one_pod_each():
    scheduler = cluster_of(resource_slice(None, 4, "fabric", allNodes=True), *FABRIC)

    def on(node, name, **spec):
        return pod_with(name, templates=["one"], cpu="2", nodeSelector={HOST: node}, **spec)

    start_all(scheduler, *(on(node, node + n) for node in "ab" for n in "12"))
    for node, priority in ("a", 100), ("b", 50):
        add(scheduler, on(node, f"for-{node}", priority=priority))
        settle(scheduler)
    assert len(scheduler.view.pending_eviction) == 2


def test_a_reservation_keeps_a_claim_that_its_members_share_only_once():
    scheduler = cluster_of(resource_slice(None, 2, "fabric", allNodes=True), *FABRIC, claim("c"))
    start_all(scheduler, mounting("old", "4"), mounting("older", "4"))
    add(scheduler, *(pod_with(name, "c", cpu="4", metadata=member_of("g", 2)) for name in "xy"))
    for seconds in 1, 120, 121:
        scheduler.tick(NOW + seconds)
        run(scheduler)
    assert scheduler.view.reservations
    add(scheduler, *(pod_with(name, templates=["one"], cpu="0") for name in ("first", "second")))
    assert list(run(scheduler)) == ["first"]


def test_a_higher_priority_takes_a_nominees_volume():
    scheduler = scheduler_with([])
    start_all(scheduler, *one_local_volume(), mounting("low", "4"))
    for name, volume, priority in ("middle", "c1", 10), ("top", "c2", 1000):
        add(scheduler, mounting(name, "4", volume, priority=priority))
        settle(scheduler)
    end(scheduler, "low")
    assert settle(scheduler) == {"top": "a"}


def test_a_nominee_whose_volume_has_gone_does_not_count_on_its_rivals():
    scheduler, second = scheduler_with([]), storage.volume("w", on="a")
    start_all(scheduler, *one_local_volume(), second, mounting("l1", "2"), mounting("l2", "2"))
    for n in "12":
        add(scheduler, mounting(f"p{n}", "2", f"c{n}", priority=10))
        settle(scheduler)
    scheduler.forget(decoded(storage.volume("v", on="a")))
    end(scheduler, "l1")
    end(scheduler, "l2")
    settle(scheduler)
    grants = [each.volume_grants for each in scheduler.view.allocations.values()]
    assert [[grant.volume for grant in each] for each in grants] == [["w"]]
