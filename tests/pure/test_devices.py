"""The allocation of devices, and how they count as resources."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from podyard.model.devices.claims import ResourceClaim
from podyard.model.devices.needs import imagined
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.state.devices import selectors
from podyard.scheduler.values.devices import DevicesUnreadable, Lingering
from podyard.scheduler.values.steps import to_the_end
from podyard.settings.schema import Settings
from podyard.settings.shares import Share
from podyard.simulator import devices as controller
from tests.builders import node_manifest, pod_manifest
from tests.device_builders import (
    DRIVER,
    GPUS,
    allocation,
    asking,
    at_least,
    claim,
    decoded,
    device,
    device_class,
    dra,
    having,
    pod_with,
    resource_slice,
    template,
)
from tests.pure.yard import member_of, scheduler_with, settle

GPU = "nvidia.com/gpu"
NUMA = {"matchAttribute": f"{DRIVER}/numa"}


def cluster_of(*manifests, classes=None, **settings):
    """Each slice's node is made too."""
    nodes = {each["spec"].get("nodeName") for each in manifests if each["kind"] == "ResourceSlice"}
    objects = [*map(node_manifest, sorted(filter(None, nodes))), *(classes or [device_class()])]
    scheduler = scheduler_with([], **settings)
    add(scheduler, *objects, *manifests)
    return scheduler


def add(scheduler, *manifests):
    for item in map(decoded, manifests):
        if hasattr(item, "shape"):
            item = replace(item, devices=imagined(item.devices))
        scheduler.observe(item)


def run(scheduler):
    """Bind all that can be, and return {pod name: node}."""
    placed = settle(scheduler)
    for each in [a for a in scheduler.view.allocations.values() if a.kind == "bind"]:
        pod = each.pod
        for grant in each.device_grants:
            pod = controller.allocate(scheduler, pod, grant)
        scheduler.observe(replace(pod, node=each.node, phase="Running"))
    return placed


def given(scheduler, name="pod"):
    grants = scheduler.view.allocations[name].device_grants
    return [f"{use.request}:{use.device.name}" for g in grants for use in g.allocation.uses]


def fate(devices, *requests, **fields):
    scheduler = cluster_of(resource_slice("n", devices), claim("c", *requests, **fields))
    add(scheduler, pod_with("pod", "c"))
    return given(scheduler) if settle(scheduler) else scheduler.view.why_waiting("pod").message


def amounts(scheduler, name):
    return {r: n for r, n in scheduler.view.place_of(name)[0].shape.requests if "/" in r}


def mixed():
    sizes = ["40Gi", "80Gi", "80Gi", "40Gi"]
    return [device(f"g{n}", size, {"numa": n // 2}) for n, size in enumerate(sizes)]


@pytest.mark.parametrize(
    ("requests", "constraints", "expected"),
    [
        ([asking(2, at_least("80Gi"))], [], ["r0:g1", "r0:g2"]),
        (
            [asking(2), asking(2, "!(" + at_least("80Gi") + ")")],
            [],
            ["r0:g1", "r0:g2", "r1:g0", "r1:g3"],
        ),
        ([asking(None, having("numa", 1))], [], ["r0:g2", "r0:g3"]),
        ([[asking(3, at_least("80Gi")), asking(1)]], [], ["r0/a1:g0"]),
        ([asking(1, at_least("80Gi")), asking(1, having("numa", 1))], [NUMA], ["r0:g2", "r1:g3"]),
        ([asking(2)], [{"distinctAttribute": f"{DRIVER}/numa"}], ["r0:g0", "r0:g2"]),
        ([asking(2, at_least("80Gi"))], [NUMA], "no set of devices that meets"),
        ([asking(5)], [], "too few devices that suit"),
        ([asking(33)], [], "more than 32 devices"),
        ([asking(of="other")], [], 'DeviceClass "other" does not exist'),
        ([asking(future=1)], [], "unknown field `future`"),
        ([[asking(1, having("colour", 1)), asking(1)]], [], "a selector failed"),
        ([asking(1, "url('x') == 1")], [], "a selector failed"),
    ],
)
def test_what_a_claim_gets(requests, constraints, expected):
    found = fate(mixed(), *requests, constraints=constraints)
    assert found == expected if isinstance(expected, list) else expected in found


def test_a_device_with_a_field_that_we_do_not_know_is_never_allocated():
    assert fate([device("new", future=1), device("old")]) == ["r0:old"]
    assert "cannot read" in fate([device("new", future=1)])


def test_a_pool_is_its_newest_generation_unless_a_name_repeats():
    old = resource_slice("n", [device("old")], "old", {"name": "n", "generation": 0})
    scheduler = cluster_of(old, resource_slice("n", 1), template("t"))
    add(scheduler, pod_with("pod", templates=["t"]), pod_with("next", templates=["t"]))
    assert settle(scheduler) == {"pod": "n"}
    assert given(scheduler) == ["r0:gpu-0"]
    assert "incomplete or invalid" in fate([device("twice"), device("twice")])


def test_a_rule_taints_devices_until_it_is_deleted():
    taint = {"key": "ill", "effect": "NoSchedule"}
    rule = dra("DeviceTaintRule", "ill", deviceSelector={"driver": DRIVER}, taint=taint)
    scheduler = cluster_of(resource_slice("n", 1), rule, claim("c"), pod_with("pod", "c"))
    assert settle(scheduler) == {}
    assert "taint" in scheduler.view.why_waiting("pod").message
    scheduler.forget(decoded(rule))
    assert settle(scheduler) == {"pod": "n"}


def test_an_expression_is_run_once_for_devices_that_differ_only_in_what_it_does_not_read(
    monkeypatch,
):
    runs, real = [], selectors._Selector._run
    monkeypatch.setattr(selectors._Selector, "_run", lambda *a: runs.append(a) or real(*a))
    devices = [device(f"g{n}", attributes={"serial": n, "only": n % 2}) for n in range(8)]
    fate(devices)
    runs.clear()
    assert fate(devices, asking(1, having("only", 1))) == ["r0:g1"]
    assert len(runs) == 2
    computed = f'device.attributes["{DRIVER}"]["ser" + "ial"] == 7'
    assert fate(devices, asking(1, computed)) == ["r0:g7"]


def test_an_impossible_claim_takes_turns_and_lets_others_by():
    pigeons = [device(f"g{n}", attributes={"hole": n % 15, "id": n}) for n in range(64)]
    distinct = [{"distinctAttribute": f"{DRIVER}/{name}"} for name in ("hole", "id")]
    scheduler = Scheduler(Settings(), stopwatch=lambda: 0.0)
    add(scheduler, device_class(), claim("hard", asking(16), constraints=distinct))
    for number in range(12):
        add(scheduler, node_manifest(f"n{number}"), resource_slice(f"n{number}", pigeons))
    add(scheduler, pod_with("hard", "hard"), pod_manifest("plain"))
    assert scheduler.schedule_one() == []
    assert scheduler.view.why_waiting("hard") is None
    assert list(settle(scheduler)) == ["plain"]
    assert "too many combinations" in scheduler.view.why_waiting("hard").message


def test_devices_are_resources_and_are_packed():
    scheduler = cluster_of(*(resource_slice(n, 4) for n in "ab"), template("t", asking(2)))
    add(scheduler, *(pod_with(f"p{n}", templates=["t"]) for n in range(5)))
    assert run(scheduler) == {"p0": "a", "p1": "a", "p2": "b", "p3": "b"}
    assert scheduler.view.nodes["a"].allocatable[GPUS] == 4
    assert amounts(scheduler, "p0") == {GPUS: 2}
    scheduler.forget(scheduler.view.bound["p2"])
    assert run(scheduler) == {"p4": "b"}


@pytest.mark.parametrize("asked", [asking(3, of="large"), asking(None), [asking(3), asking(9)]])
def test_no_way_of_asking_gets_round_a_cap(asked):
    classes = [device_class(extendedResourceName=GPU), device_class("large", at_least("80Gi"))]
    shares = {"default": Share(caps={GPU: "4"})}
    scheduler = cluster_of(*(resource_slice(n, 3) for n in "ab"), classes=classes, shares=shares)
    add(scheduler, template("t", asked), *(pod_with(name, templates=["t"]) for name in "pq"))
    assert list(settle(scheduler)) == ["p"]
    assert amounts(scheduler, "p") == {GPU: 3}
    scheduler.forget(scheduler.view.pending["p"])
    assert list(settle(scheduler)) == ["q"]


def test_pods_that_share_a_claim_go_to_its_node_and_pay_once():
    scheduler = cluster_of(*(resource_slice(n, 2) for n in "ab"), claim("c", asking(2)))
    add(scheduler, *(pod_with(name, "c", metadata=member_of("g", 3)) for name in "pqr"))
    assert set(run(scheduler).values()) == {"a"}
    assert [amounts(scheduler, name) for name in "pqr"] == [{GPUS: 2}, {}, {}]
    scheduler.forget(scheduler.view.bound["p"])
    scheduler.update_queue()
    assert amounts(scheduler, "q") == {GPUS: 2}


def test_a_pod_that_is_first_seen_ended_counts_as_what_it_asked_for():
    scheduler = cluster_of(resource_slice("a", 2), template("t", asking(2)))
    status = {
        "phase": "Succeeded",
        "resourceClaimStatuses": [{"name": "t0", "resourceClaimName": "gone"}],
    }
    ended = decoded(pod_with("pod", templates=["t"], nodeName="a", status=status))
    assert dict(scheduler.view.with_job(ended).shape.requests)[GPUS] == 2


def test_a_gang_gets_all_its_devices_or_none():
    scheduler = cluster_of(resource_slice("a", mixed()), template("t", asking(1, at_least("80Gi"))))
    add(scheduler, *(pod_with(n, templates=["t"], metadata=member_of("g", 3)) for n in "pqr"))
    assert settle(scheduler) == {}
    add(scheduler, pod_with("lone", templates=["t"]))
    assert run(scheduler) == {"lone": "a"}
    add(scheduler, node_manifest("b"), resource_slice("b", 2))
    assert sorted(settle(scheduler).values()) == ["a", "b", "b"]


def test_a_preemptor_evicts_the_holder_of_the_device_that_it_needs_and_keeps_it():
    scheduler = cluster_of(resource_slice("a", mixed()), template("any"))
    add(scheduler, template("large", asking(2, at_least("80Gi"))))
    add(scheduler, *(pod_with(name, templates=["any"]) for name in ("small", "large")))
    run(scheduler)
    add(scheduler, pod_with("urgent", templates=["large"], priority=9))
    settle(scheduler)
    assert [each.name for each in scheduler.view.nomination("urgent").victims] == ["large"]
    add(scheduler, pod_with("late", templates=["any"]))
    settle(scheduler)
    scheduler.forget(scheduler.view.bound["large"])  # and its claim is yet to be cleared
    settle(scheduler)
    assert (given(scheduler, "urgent"), given(scheduler, "late")) == (["r0:g1", "r0:g2"], ["r0:g3"])


def test_a_device_stays_taken_for_a_consumer_that_we_have_not_seen():
    consumer = {"resource": "pods", "name": "theirs", "uid": "theirs"}
    theirs = claim("theirs") | {
        "status": {"allocation": allocation("a", "gpu-0"), "reservedFor": [consumer]}
    }
    scheduler = cluster_of(resource_slice("a", 1), theirs, claim("c"), pod_with("pod", "c"))
    add(scheduler, claim("admin", asking(adminAccess=True)), pod_with("admin", "admin"))
    assert run(scheduler) == {"admin": "a"}
    assert amounts(scheduler, "admin") == {}
    add(scheduler, claim("theirs"))
    assert settle(scheduler) == {"pod": "a"}


def test_devices_that_cannot_be_freed_are_left_alone():
    scheduler = cluster_of(resource_slice("a", 2), claim("old"), pod_with("old", "old"))
    run(scheduler)
    scheduler.forget(scheduler.view.bound["old"])
    old = scheduler.view.objects(ResourceClaim)["default", "old"]
    scheduler.observe(Lingering(*old.key, old.version, old.written))
    add(scheduler, claim("c"), pod_with("pod", "c"))
    settle(scheduler)
    assert given(scheduler) == ["r0:gpu-1"]


def test_a_shared_device_is_divided_by_its_policy():
    policy = {"default": "10Gi", "validRange": {"min": "10Gi", "step": "10Gi"}}
    shared = device("g", {"value": "80Gi", "requestPolicy": policy}, allowMultipleAllocations=True)
    part = template("t", asking(capacity={"requests": {"memory": "21Gi"}}))
    scheduler = cluster_of(resource_slice("a", [shared]), part)
    add(scheduler, *(pod_with(name, templates=["t"]) for name in "pqr"))
    assert list(run(scheduler)) == ["p", "q"]
    assert amounts(scheduler, "p") == {f"{GPUS}-milli": 375}


def test_partitions_draw_on_counters_in_another_slice():
    def part(name, slots):
        drawn = {"counterSet": "card", "counters": {"slots": {"value": slots}}}
        return device(name, attributes={"slots": slots}, consumesCounters=[drawn])

    pool = {"name": "a", "resourceSliceCount": 2}
    card = [{"name": "card", "counters": {"slots": {"value": 2}}}]
    parts = resource_slice("a", [part("h0", 1), part("h1", 1), part("whole", 2)], pool=pool)
    scheduler = cluster_of(
        parts, *(template(f"t{n}", asking(1, having("slots", n))) for n in (1, 2))
    )
    add(scheduler, *(pod_with(f"p{n}", templates=[f"t{size}"]) for n, size in enumerate([1, 2, 1])))
    assert settle(scheduler) == {}
    add(scheduler, resource_slice("a", [], "counters", pool, sharedCounters=card))
    assert list(settle(scheduler)) == ["p0", "p2"]


def test_a_device_that_many_nodes_reach_goes_to_one_claim_at_a_time():
    fabric = resource_slice(None, 1, "fabric", allNodes=True)
    scheduler = cluster_of(*map(node_manifest, "ab"), fabric, template("t"))
    for name in "ab":
        add(
            scheduler,
            pod_with(name, templates=["t"], nodeSelector={"kubernetes.io/hostname": name}),
        )
    assert run(scheduler) == {"a": "a"}
    scheduler.forget(scheduler.view.bound["a"])
    assert run(scheduler) == {"b": "b"}


def test_the_node_that_serves_an_earlier_alternative_wins():
    slices = resource_slice("a", [device("g", "40Gi")]), resource_slice("b", 8)
    scheduler = cluster_of(*slices, claim("c", [asking(1, at_least("80Gi")), asking(1)]))
    add(scheduler, pod_with("pod", "c"))
    assert settle(scheduler) == {"pod": "b"}


@pytest.mark.parametrize("resource", [GPU, GPUS])
def test_a_class_serves_an_extended_resource(resource):
    scheduler = scheduler_with([])
    add(
        scheduler,
        node_manifest("a"),
        resource_slice("a", 2),
        pod_manifest(requests={resource: "2"}),
    )
    assert settle(scheduler) == {}
    add(scheduler, device_class(extendedResourceName=GPU))
    assert settle(scheduler) == {"pod": "a"}
    assert given(scheduler) == [f"container-0-request-1:gpu-{n}" for n in (0, 1)]
    assert amounts(scheduler, "pod") == {GPU: 2}


def test_a_device_plugin_serves_it_where_there_is_one():
    classes = [device_class(extendedResourceName=GPU)]
    scheduler = cluster_of(
        resource_slice("a", 2), node_manifest("a", allocatable={GPU: "1"}), classes=classes
    )
    add(scheduler, *(pod_manifest(name, requests={GPU: "1"}) for name in "pq"))
    add(scheduler, claim("c", asking(2)), pod_with("claims", "c"))
    assert list(settle(scheduler)) == ["p", "claims"]
    assert given(scheduler, "p") == []


def test_a_pod_says_which_object_it_waits_for():
    scheduler = cluster_of(resource_slice("a", 1), template("t"))

    def told():
        settle(scheduler)
        return scheduler.view.why_waiting("pod").message

    scheduler.observe(decoded(pod_with("pod", templates=["t"])))
    assert "yet to make its claim" in told()
    status = {"resourceClaimStatuses": [{"name": "t0", "resourceClaimName": "made"}]}
    add(scheduler, claim("made"), pod_with("pod", templates=["t"], status=status))
    assert "was not made for this pod" in told()
    scheduler.observe(DevicesUnreadable("podyard may not list them"))
    assert "may not list" in told()
    add(
        scheduler,
        pod_with("pod", templates=["t"], status={"resourceClaimStatuses": [{"name": "t0"}]}),
    )
    assert settle(scheduler) == {"pod": "a"}


def test_explain_says_how_many_suitable_devices_are_free():
    scheduler = cluster_of(resource_slice("a", mixed()), claim("one", asking(1, at_least("80Gi"))))
    add(scheduler, pod_with("first", "one"), claim("two", asking(2, at_least("80Gi"))))
    add(scheduler, pod_with("pod", "two"))
    run(scheduler)
    found = to_the_end(scheduler.view.explain(scheduler.view.pending["pod"]))
    needs = "needs 2 devices of class gpu with 80Gi of memory"
    assert f"{needs}; the most free on one node is 1, on a" in found.facts
    assert scheduler.view.never_fits(scheduler.view.pending["pod"]) is None
    add(scheduler, *map(node_manifest, "bc"))
    settle(scheduler)
    brief = scheduler.view.why_in_brief(scheduler.view.pending["pod"])
    assert brief == ("Unschedulable", "not enough free devices that suit it")


def test_a_pod_is_never_certain_not_to_fit_as_slices_may_come_back():
    scheduler = cluster_of(node_manifest("a"), claim("c"), pod_with("pod", "c"))
    assert not scheduler.view.never_fits(scheduler.view.pending["pod"]).certain


def test_cel_is_not_imported_until_a_pod_needs_devices():
    code = """
import sys, podyard.daemon.supervisor
from tests.pure.test_devices import *
scheduler = cluster_of(resource_slice("a", 1), pod_manifest(requests={GPU: "1"}), pod_manifest("p"))
assert settle(scheduler) == {"p": "a"} and "cel_expr_python" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def busy_node(**settings):
    """One of the two large devices is taken for an hour, and a pod that needs both waits."""
    large = at_least("80Gi")
    asks = {"any": asking(), "large": asking(1, large), "both": asking(2, large)}
    templates = (template(*each) for each in asks.items())
    scheduler = cluster_of(resource_slice("a", mixed()), *templates, **settings)
    add(scheduler, pod_with("running", templates=["large"], activeDeadlineSeconds=3600))
    run(scheduler)
    scheduler.observe(replace(scheduler.view.bound["running"], started=1.0))
    add(scheduler, pod_with("waiting", templates=["both"], activeDeadlineSeconds=600))
    scheduler.tick(1000.0)
    assert run(scheduler) == {}
    return scheduler


def test_only_work_that_ends_in_time_takes_a_reserved_device():
    scheduler = busy_node()
    assert [(r.key, r.start) for r in scheduler.view.reservations] == [("waiting", 3601)]
    add(scheduler, pod_with("long", templates=["large"], activeDeadlineSeconds=7200))
    assert run(scheduler) == {}
    add(scheduler, pod_with("short", templates=["large"], activeDeadlineSeconds=60))
    assert run(scheduler) == {"short": "a"}


def test_estimates_follow_the_devices_that_earlier_pods_will_take():
    scheduler = busy_node()
    add(scheduler, pod_with("next", templates=["both"], activeDeadlineSeconds=600))
    run(scheduler)
    to_the_end(scheduler.view.update_forecast())
    assert scheduler.view.forecast.starts == {"waiting": 3601, "next": 4201}
