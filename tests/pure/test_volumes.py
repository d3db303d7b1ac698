import random

import msgspec
import pytest

from podyard.model.kinds import STORAGE_KINDS
from podyard.model.storage_migration import BETA_ZONE, REGION, ZONE
from podyard.scheduler.values.allocation import AllocationKind
from tests import random_storage
from tests.builders import node, node_manifest, pod, stored
from tests.pure.yard import feasible, scheduler_with, settle
from tests.storage_builders import (
    DRIVER,
    NO_PROVISIONER,
    affinity,
    attachment,
    capacity,
    claim,
    csi_driver,
    csi_node,
    ephemeral,
    mounts,
    owned_by,
    storage_class,
    volume,
)

LOCAL = storage_class(provisioner=NO_PROVISIONER)
ALONE = {"accessModes": ["ReadWriteOncePod"]}
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
EBS = {"awsElasticBlockStore": {"volumeID": "vol-1"}}


def decoded(manifest):
    kind = next(kind for kind in STORAGE_KINDS if kind.name == manifest["kind"])
    return kind.decode(msgspec.json.encode(stored(manifest)))


def yard(*manifests, pods=()):
    """Nodes a and b are in zone east, c is in west, and d has no zone."""
    zones = {"a": {ZONE: "east"}, "b": {ZONE: "east"}, "c": {ZONE: "west"}, "d": {}}
    scheduler = scheduler_with([node(name, labels=labels) for name, labels in zones.items()], pods)
    for manifest in manifests:
        scheduler.observe(decoded(manifest))
    return scheduler


def bound(name="data", **fields):
    return claim(name, bound_to=name), volume(name, phase="Bound", **fields)


def user(name="pod", *claims, **spec):
    return pod(name, volumes=mounts(*claims or ["data"]), **spec)


def granted_volumes(scheduler, uid):
    return {grant.claim: grant.volume for grant in scheduler._cluster.allocations[uid].grants}


NODES_FOR = {
    "bound, from anywhere": (bound(), "abcd"),
    "bound to a local volume": (bound(on="b"), "b"),
    "bound, with affinity to a zone": (bound(nodeAffinity=affinity(ZONE, "east")), "ab"),
    "a zone label passes nodes with none": (bound(labels={ZONE: "west"}), "cd"),
    "the beta label is read as the new one": (bound(labels={BETA_ZONE: "west"}), "cd"),
    "several zones": (bound(labels={ZONE: "east__north"}), "abd"),
    "a region that zoned nodes lack": (bound(labels={REGION: "eu"}), "d"),
    "a migrated disk needs the driver's zone label": (
        [*bound(source=EBS, labels={ZONE: "east"}), csi_node("a", {}, ["kubernetes.io/aws-ebs"])],
        "bd",
    ),
    "provisioned anywhere": ([storage_class(), claim("data")], "abcd"),
    "allowed topologies": ([storage_class(topologies=[{ZONE: ["west"]}]), claim("data")], "c"),
    "a volume that exists is free of them": (
        [storage_class(topologies=[{ZONE: ["west"]}]), claim("data"), volume("v", on="a")],
        "ac",
    ),
    "a node is already selected": ([storage_class(), claim("data", selected="b")], "b"),
    "volumes that do not suit": (
        [
            LOCAL,
            claim("data", "2Gi", selector={"matchLabels": {}}),
            volume("fits", "2Gi", on="a"),
            volume("small", "2047Mi", on="b"),
            volume("block", "2Gi", on="b", volumeMode="Block"),
            volume("read-only", "2Gi", on="b", accessModes=["ReadOnlyMany"]),
            volume("gold", "2Gi", on="b", volumeAttributesClassName="gold"),
            volume("released", "2Gi", on="c", phase="Released"),
            volume("leaving", "2Gi", on="c") | {"metadata": {"name": "leaving", **DELETED}},
            volume("slow", "2Gi", on="c", storageClassName="slow"),
            volume("kept", "2Gi", on="d", claimRef={"namespace": "default", "name": "other"}),
        ],
        "a",
    ),
    "a volume kept for the claim rules out the rest": (
        [
            LOCAL,
            claim("data"),
            volume("free", on="a"),
            volume("kept", "9Gi", on="d", claimRef={"namespace": "default", "name": "data"}),
        ],
        "d",
    ),
    "capacity": (
        [
            storage_class(),
            csi_driver(),
            claim("data", "2Gi"),
            capacity("exact", {ZONE: "west"}, "2Gi"),
            capacity("in-pieces", {ZONE: "east"}, "9Gi", maximumVolumeSize="1Gi"),
            capacity("nowhere", None, "9Gi"),
            capacity("other", {}, "9Gi", "slow"),
        ],
        "c",
    ),
    "capacity that is not reported": (
        [storage_class(), csi_driver(reports_capacity=False), claim("data")],
        "abcd",
    ),
    "attach limits count a disk that is still attached": (
        [
            *bound(),
            volume("old"),
            attachment("old", "b"),
            csi_node("a", {DRIVER: 0}),
            csi_node("b", {DRIVER: 1}),
            csi_node("c", {DRIVER: 1, "other": 0}),
            csi_node("d", {DRIVER: None}),
        ],
        "cd",
    ),
}


@pytest.mark.parametrize(("manifests", "nodes"), NODES_FOR.values(), ids=NODES_FOR)
def test_the_nodes_for_a_claim(manifests, nodes):
    assert feasible(yard(*manifests), user()) == set(nodes)


@pytest.mark.parametrize(
    ("manifests", "problem"),
    [
        ([], "does not exist"),
        ([claim("data", bound_to="v", metadata=DELETED), volume("v")], "is being deleted"),
        ([claim("data", bound_to="v", phase="Lost")], 'has lost its PersistentVolume "v"'),
        ([claim("data", bound_to="v")], 'is bound to PersistentVolume "v", which does not exist'),
        ([LOCAL, claim("data", volumeName="v")], 'is not yet bound to PersistentVolume "v"'),
        ([claim("data", storageClassName="")], "is not bound, and has no StorageClass"),
        ([claim("data")], 'is not bound, and its StorageClass "fast" does not exist'),
        ([storage_class(mode="Immediate"), claim("data")], "is not bound yet"),
    ],
)
def test_a_pod_waits_for_its_claim_and_goes_once_that_is_bound(manifests, problem):
    scheduler = yard(*manifests, pods=[user()])
    assert settle(scheduler) == {}
    why = scheduler.view.why_waiting("pod")
    assert why.reason == "WaitingForVolume"
    assert why.message == f'PersistentVolumeClaim "data" {problem}.'
    scheduler.observe(decoded(claim("unrelated")))
    assert scheduler.schedule_one() is None
    for manifest in bound(on="c"):
        scheduler.observe(decoded(manifest))
    assert settle(scheduler) == {"pod": "c"}
    assert scheduler._cluster.allocations["pod"].kind == AllocationKind.BIND


def test_each_pod_of_a_template_has_its_own_ephemeral_claim():
    pods = [pod(name, volumes=[ephemeral()]) for name in ("late", "robbed", "ready")]
    scheduler = yard(
        storage_class(),
        claim("robbed-scratch", metadata=owned_by("robbed", "an-earlier-pod")),
        claim("ready-scratch", metadata=owned_by("ready", "ready")),
        pods=pods,
    )
    assert list(settle(scheduler)) == ["ready"]
    assert "has not been created yet" in scheduler.view.why_waiting("late").message
    assert "was not created for this pod" in scheduler.view.why_waiting("robbed").message


def test_claims_take_the_smallest_volumes_and_never_the_same_one():
    sizes = {"a1": "1Gi", "a2": "2Gi", "a3": "3Gi", "b3": "3Gi"}
    volumes = [volume(name, size, on=name[0]) for name, size in sizes.items()]
    scheduler = yard(LOCAL, claim("big", "2Gi"), claim("small"), *volumes)
    scheduler.observe(user("pod", "big", "small"))
    assert settle(scheduler) == {"pod": "a"}
    assert scheduler._cluster.allocations["pod"].awaits_volumes
    assert granted_volumes(scheduler, "pod") == {"small": "a1", "big": "a2"}


def test_a_promised_volume_is_taken_until_its_pod_gives_it_up():
    pods = [user("first", "one"), user("second", "two")]
    scheduler = yard(LOCAL, claim("one"), claim("two"), volume("only"), pods=pods)
    assert list(settle(scheduler)) == ["first"]
    assert scheduler.still_allowed("first")
    scheduler.forget(pods[0])
    assert list(settle(scheduler)) == ["second"]


@pytest.mark.parametrize("stock", [[storage_class()], [LOCAL, *(volume(n, on=n) for n in "ab")]])
def test_pods_that_share_an_unbound_claim_follow_the_first(stock):
    scheduler = yard(*stock, claim("data"), pods=[user("first")])
    placed = settle(scheduler)
    assert feasible(scheduler, user("second")) == {placed["first"]}
    scheduler.observe(user("second"))
    settle(scheduler)
    assert granted_volumes(scheduler, "second") == granted_volumes(scheduler, "first")


def test_attach_limits_count_pods_in_flight_and_a_shared_disk_once():
    limits = [csi_node(name, {DRIVER: int(name == "a")}) for name in "abcd"]
    pods = [user("first"), user("other", "more"), user("sharer")]
    scheduler = yard(storage_class(), claim("data"), claim("more"), *limits, pods=pods)
    assert settle(scheduler) == {"first": "a", "sharer": "a"}
    assert "4 node(s) exceed max volume count" in scheduler.view.why_waiting("other").message
    scheduler.observe(decoded(csi_node("c", {DRIVER: 1})))
    assert settle(scheduler) == {"other": "c"}


def test_a_read_write_once_pod_claim_passes_on_when_its_pod_ends():
    holder = user("holder", nodeName="a", cpu="1m")
    scheduler = yard(claim("data", bound_to="v", **ALONE), volume("v", on="c"), pods=[holder])
    scheduler.observe(pod("hog", "3", nodeName="a"))  # so the freed capacity alone requeues nobody
    scheduler.observe(user("second", cpu="2"))
    scheduler.observe(user("third", cpu="2"))
    assert settle(scheduler) == {}
    assert scheduler.view.why_waiting("second").reason == "WaitingForVolume"
    scheduler.forget(holder)
    assert settle(scheduler) == {"second": "c"}


def disk(kind, read_only=False, **fields):
    return [{"name": "disk", kind: {"readOnly": read_only, **fields}}]


@pytest.mark.parametrize(
    ("there", "new", "clash"),
    [
        (
            disk("gcePersistentDisk", True, pdName="x"),
            disk("gcePersistentDisk", True, pdName="x"),
            False,
        ),
        (disk("gcePersistentDisk", True, pdName="x"), disk("gcePersistentDisk", pdName="x"), True),
        (disk("iscsi", iqn="x"), disk("iscsi", True, iqn="x"), True),
        (disk("iscsi", iqn="x"), disk("iscsi", iqn="y"), False),
        (disk("rbd", monitors=["m", "n"]), disk("rbd", monitors=["n"]), True),
        (disk("rbd", monitors=["m"]), disk("rbd", monitors=["n"]), False),
        (disk("awsElasticBlockStore", True), disk("awsElasticBlockStore", True), True),
    ],
)
def test_inline_disks_clash_unless_both_pods_only_read(there, new, clash):
    scheduler = yard(pods=[pod("there", nodeName="a", volumes=there)])
    assert feasible(scheduler, pod(volumes=new)) == set("bcd" if clash else "abcd")


@pytest.mark.parametrize(
    ("manifests", "reason"),
    [
        (bound(nodeAffinity=affinity(ZONE, "east")), "Unschedulable"),
        ([storage_class(), claim("data")], "Unschedulable"),
        (bound(on="a"), "WaitingForNamedNode"),
        ([storage_class(), claim("data", selected="a")], "WaitingForNamedNode"),
        ([LOCAL, claim("data"), volume("v", on="a")], "WaitingForNamedNode"),
        ([LOCAL, claim("data")], "WaitingForVolume"),
    ],
)
def test_a_pod_is_unschedulable_only_if_a_new_node_could_serve_its_claim(manifests, reason):
    scheduler = yard(*manifests, pods=[user(cpu="100")])
    assert settle(scheduler) == {}
    assert scheduler.view.why_waiting("pod").reason == reason


@pytest.mark.parametrize(
    ("key", "values", "wanted", "reason"),
    [
        ("topology.topolvm.io/node", "ab", "a", "WaitingForNamedNode"),
        ("openebs.io/nodeid", "xy", "x", "WaitingForNamedNode"),
        ("openebs.io/nodeid", "xy", "gone", "WaitingForNamedNode"),
        ("example.com/machine", "ab", "a", "WaitingForNamedNode"),
        ("topology.ebs.csi.aws.com/zone", "xy", "x", "Unschedulable"),
        ("example.com/nodepool", "xy", "x", "Unschedulable"),
        ("example.com/storage-node", "xx", "x", "Unschedulable"),
    ],
)
@pytest.mark.parametrize("is_bound", [True, False])
def test_a_drivers_own_label_may_tie_a_volume_to_a_node(key, values, wanted, reason, is_bound):
    nodes = [node(name, labels={key: value}) for name, value in zip("ab", values, strict=True)]
    tie = {"nodeAffinity": affinity(key, wanted)}
    manifests = bound(**tie) if is_bound else [LOCAL, claim("data"), volume("v", **tie)]
    scheduler = scheduler_with([*nodes, *map(decoded, manifests)], [user(cpu="100")])
    assert settle(scheduler) == {}
    assert scheduler.view.why_waiting("pod").reason == reason


@pytest.mark.parametrize("seed", range(4))
def test_what_is_kept_up_to_date_agrees_with_a_fresh_count(seed):
    rng = random.Random(seed)
    names = [f"n{n}" for n in range(6)]
    manifests = [node_manifest(name) for name in names]
    objects = [m for _ in range(2) for m in random_storage.objects(rng, manifests, ["default"])]

    def random_pod(name, **spec):
        return pod(name, "1m", volumes=random_storage.volumes(rng, objects, "default"), **spec)

    things = [node(name, labels={ZONE: rng.choice(random_storage.ZONES)}) for name in names * 4]
    things += [random_pod(f"p{n}", nodeName=rng.choice(names)) for n in range(30)]
    things += map(decoded, objects)
    scheduler, present = scheduler_with([]), {}
    for _ in range(30):
        for thing in rng.sample(things, 25):
            key = type(thing), thing.name
            if rng.random() < 0.8:
                scheduler.observe(thing)
                present[key] = thing
            elif key in present:
                scheduler.forget(present.pop(key))
        fresh = scheduler_with(present.values())
        for probe in map(random_pod, "vwxyz"):
            assert feasible(scheduler, probe) == feasible(fresh, probe)


def test_an_extender_pod_is_bound_without_waiting_for_volumes_that_kube_scheduler_binds():
    scheduler = yard(LOCAL, claim("data"), volume("v", on="a"))
    scheduler._cluster.extender_pods.add("pod")
    scheduler.observe(theirs := user(schedulerName="default-scheduler"))
    assert settle(scheduler) == {"pod": "a"}
    allocation = scheduler.allocate_for_extender(theirs, "a")
    assert granted_volumes(scheduler, "pod") == {"data": "v"}
    assert not allocation.awaits_volumes
    assert not allocation.is_revocable
