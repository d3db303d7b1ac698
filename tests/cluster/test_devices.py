"""Dynamic resource allocation on a real control plane, with the gates of Kubernetes 1.36 on."""

import json
from contextlib import closing

import pytest

from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.devices import DEVICE_API_FLAGS, DEVICE_FLAGS
from podyard.sandbox.scratch import scratch_folder
from tests.builders import container, node_manifest, pod_manifest
from tests.cluster.device_auditor import DeviceAuditor
from tests.cluster.device_oracle import DeviceComparison
from tests.cluster.extending import Certificates, extender_pod
from tests.cluster.kube import Kube, Refused, pod_path
from tests.cluster.launcher import Launcher, grant_shipped_roles
from tests.device_builders import (
    DRIVER,
    FINALIZER,
    allocation,
    asking,
    claim,
    device,
    device_class,
    dra,
    pod_with,
    resource_slice,
    template,
)
from tests.pure.yard import member_of
from tests.waiting import wait_for

GPU = "example.com/gpu"


@pytest.fixture(scope="module")
def gated():
    with ControlPlane(["resourceclaim-controller"], api_flags=DEVICE_API_FLAGS) as plane:
        yield plane, grant_shipped_roles(plane)


@pytest.fixture
def kube(gated):
    with closing(Kube(gated[0])) as kube:
        yield kube
        kube.delete("/api/v1/namespaces/default/pods")
        kube.delete("/apis/resource.k8s.io/v1/namespaces/default/resourceclaims")
        kube.wipe()


@pytest.fixture
def podyard(gated, kube):
    with (
        scratch_folder() as folder,
        closing(Launcher(folder, folder / "kubeconfig")) as launcher,
        DeviceAuditor(kube) as auditor,
    ):
        gated[0].write_kubeconfig(launcher.kubeconfig, token=gated[1])
        yield launcher
        print(*(each.output for each in launcher.started))
        wait_for(lambda: not auditor.stranded(), "the devices of no pod to be freed")
    assert auditor.violations == []


def status_of(kube, name):
    return kube.get(claim(name)).get("status", {})


def devices_of(kube, name):
    results = status_of(kube, name).get("allocation", {}).get("devices", {}).get("results", ())
    return [result["device"] for result in results]


def test_claims_of_every_kind_are_written_and_devices_change_hands(kube, podyard):
    opaque = {"opaque": {"driver": DRIVER, "parameters": {"mode": "fast"}}}
    slow = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}
    kube.create_many(
        [
            *map(node_manifest, "abcd"),
            device_class(config=[opaque], extendedResourceName=GPU),
            resource_slice("a", 4),
            resource_slice("b", [device("shared", allowMultipleAllocations=True)]),
            resource_slice("c", [device("slow", **slow)]),
            resource_slice("d", 1),
            dra(
                "DeviceTaintRule",
                "ill",
                deviceSelector={"pool": "d"},
                taint={"key": "ill", "effect": "NoSchedule"},
            )
            | {"apiVersion": "resource.k8s.io/v1alpha3"},
            template("two", asking(2)),
            claim(
                "both",
                [asking(9), asking(capacity={"requests": {"memory": "10Gi"}})],
                config=[opaque | {"requests": ["r0/a0"]}],
            ),
            claim("slow"),
            claim("tolerant", asking(tolerations=[{"key": "ill", "operator": "Exists"}])),
            {
                "apiVersion": "scheduling.k8s.io/v1",
                "kind": "PriorityClass",
                "metadata": {"name": "high"},
                "value": 9,
            },
        ]
    )
    daemon = podyard.run()
    daemon.wait_scheduling()

    def on(node):
        return {"nodeSelector": {"kubernetes.io/hostname": node}}

    gang = member_of("pair", 2)
    kube.create_many(pod_with(name, templates=["two"], metadata=gang, **on("a")) for name in "xy")
    kube.create_many(pod_with(name, "both", **on("b")) for name in ("first", "second"))
    kube.create_many(
        [pod_with("slow", "slow", **on("c")), pod_with("tolerant", "tolerant", **on("d"))]
    )
    names = ("x", "y", "first", "second", "tolerant")
    assert [kube.wait_bound(name) for name in names] == ["a", "a", "b", "b", "d"]

    both = status_of(kube, "both")
    (result,), config = (
        both["allocation"]["devices"]["results"],
        both["allocation"]["devices"]["config"],
    )
    assert (result["request"], result["consumedCapacity"]) == ("r0/a1", {"memory": "10Gi"})
    assert config == [opaque | {"source": "FromClass", "requests": ["r0/a1"]}]
    assert {each["name"] for each in both["reservedFor"]} == {"first", "second"}

    wait_for(lambda: devices_of(kube, "slow"), "the slow device to be allocated")
    assert kube.node_of("slow") is None
    true = {
        "type": "Attached",
        "status": "True",
        "reason": "Done",
        "message": "",
        "lastTransitionTime": "2030-01-01T00:00:00Z",
    }
    ready = {"driver": DRIVER, "pool": "c", "device": "slow", "conditions": [true]}
    kube.patch(claim("slow"), {"status": {"devices": [ready]}}, "status")
    assert kube.wait_bound("slow") == "c"

    warm_up = [container("warm-up", {GPU: "3"})]
    kube.create(
        pod_manifest(
            "urgent",
            requests={GPU: "3"},
            initContainers=warm_up,
            priorityClassName="high",
            **on("a"),
        )
    )
    for name in "xy":
        wait_for(lambda name=name: "deletionTimestamp" in kube.pod(name)["metadata"], "an eviction")
        kube.delete(pod_path(name))
    assert kube.wait_bound("urgent") == "a"
    made = kube.pod("urgent")["status"]["extendedResourceClaimStatus"]
    assert len(devices_of(kube, made["resourceClaimName"])) == 3
    assert {each["containerName"] for each in made["requestMappings"]} == {"main", "warm-up"}

    def charged():
        rows = daemon.request("/v1/usage")[1].get("rows", ())
        return {resource for row in rows for resource in row["hours"]}

    wait_for(lambda: {GPU, f"{GPU}-milli"} <= charged(), "the devices to count in usage", 90)


def test_a_new_leader_voids_late_writes_and_frees_what_waiting_pods_hold(kube, podyard):
    kube.create_many([node_manifest("a"), device_class(), resource_slice("a", 3)])
    kube.create_many(map(claim, ["announced", "written", "theirs"]))
    waiting = kube.create(pod_with("too-large", "written", cpu="9"))
    uses = [{"request": "r0", "device": [DRIVER, "a", "gpu-0"]}]
    intent = json.dumps({"scheduler": "podyard", "pod": "gone", "uses": uses})
    protected = {"finalizers": [FINALIZER]}
    notes = {"annotations": {"podyard/allocating": intent}}
    announced = kube.patch(claim("announced"), {"metadata": protected | notes})
    consumer = {"resource": "pods", "name": "too-large", "uid": waiting["metadata"]["uid"]}
    kube.patch(claim("written"), {"metadata": protected})
    status = {"allocation": allocation("a", "gpu-1"), "reservedFor": [consumer]}
    kube.patch(claim("written"), {"status": status}, "status")
    kube.patch(claim("theirs"), {"status": {"allocation": allocation("a", "gpu-2")}}, "status")
    kube.create_many([claim("wanted", asking(2)), pod_with("wanted", "wanted")])

    podyard.run().wait_scheduling()
    assert kube.wait_bound("wanted") == "a"
    assert devices_of(kube, "wanted") == ["gpu-0", "gpu-1"]
    late = {"metadata": announced["metadata"], "status": {"allocation": allocation("a", "gpu-0")}}
    with pytest.raises(Refused, match="409"):
        kube.patch(announced, late, "status")
    kube.delete(claim("theirs"))


def test_kube_scheduler_allocates_for_its_own_pods_beside_ours(gated, kube, podyard, tmp_path):
    kube.create_many([*map(node_manifest, "ab"), resource_slice("b", 2)])
    kube.create(device_class(extendedResourceName=GPU))
    certificates = Certificates(tmp_path)
    daemon = podyard.run(extender={"enabled": True}, tls=certificates.daemon_settings)
    daemon.wait_scheduling()
    kube.create(extender_pod("theirs", requests={GPU: "1"}))
    configuration = certificates.scheduler_configuration(daemon.url.rpartition(":")[2])
    with gated[0].kube_scheduler(configuration, DEVICE_FLAGS):
        assert kube.wait_bound("theirs") == "b"
    kube.create(pod_manifest("ours", requests={GPU: "1"}))
    assert kube.wait_bound("ours") == "b"
    kube.create(pod_manifest("third", requests={GPU: "1"}))
    assert wait_for(lambda: kube.condition("third"), "a reason")["reason"] == "Unschedulable"


def test_we_allow_the_nodes_that_kube_scheduler_does(gated, kube):
    comparison = DeviceComparison(gated=True)
    comparison.run(gated[0], kube, seed=0, probe_count=60)
    assert comparison.mismatches == []
    assert 10 < comparison.placeable < comparison.pods
