"""The placement rules of Kubernetes 1.35 to 1.37, and fields that are newer still."""

import json

import pytest
from kubernetes import client

from podyard.model import kinds
from podyard.model.constraints import Taint, Toleration
from podyard.model.unknown_fields import CONTAINER_FIELDS, SPEC_FIELDS, looks_like_scheduling
from podyard.scheduler.state.journal import Journal
from podyard.settings.node_shapes import NodeShape
from tests import simulating
from tests import storage_builders as storage
from tests.builders import container, node, node_manifest, pod, pod_manifest, stored
from tests.pure.asking import answer, explain
from tests.pure.yard import HOST, affinity, feasible, scheduler_with, selecting, settle, spread

GPU = "nvidia.com/gpu"
KINDS = {kind.name: kind for kind in (*kinds.PLACEMENT_KINDS, kinds.DEVICE_CLASSES)}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
GPU_CLASS = {
    "apiVersion": "resource.k8s.io/v1",
    "kind": "DeviceClass",
    "metadata": {"name": "gpu"},
    "spec": {"extendedResourceName": GPU},
}


def decoded(manifest):
    return KINDS[manifest["kind"]].decode(json.dumps(stored(manifest)).encode())


def fate(cluster, manifest):
    """Return the pod's node, or why it waits. The scheduler and every query must agree."""
    scheduler = scheduler_with(map(decoded, cluster))
    checked = answer(scheduler._cluster, json.dumps({"pod": manifest}))
    asking = decoded(manifest)
    scheduler.observe(asking)
    placed = settle(scheduler).get(asking.name)
    simulated = next(
        each
        for each in simulating.report(given=[*cluster, manifest])["pods"]
        if each["name"] == "pod"
    )
    assert simulated["node"] == placed
    assert (checked.verdict == "now") == bool(placed)
    if placed:
        return placed
    why = scheduler.view.why_waiting(asking.uid)
    assert explain(scheduler, asking).message == simulated["reason"] == why.message
    return f"{why.reason}: {why.message}"


def resizing(spec, actual, allocated, infeasible=False):
    refused = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    status = {
        "phase": "Running",
        "resources": {"requests": {"cpu": actual}},
        "allocatedResources": {"cpu": allocated},
        "conditions": [refused] if infeasible else [],
    }
    fields = {"resources": {"requests": {"cpu": spec}}, "nodeName": "node", "status": status}
    return pod_manifest("resizing", None, metadata={"uid": "resizing"}, **fields)


@pytest.mark.parametrize(
    ("sizes", "cores"),
    [(("1", "3", "1"), 3), (("1", "1", "2"), 2), (("3", "1", "1"), 3), (("9", "1", "1", True), 1)],
)
def test_a_pod_level_resize_holds_the_largest_size(sizes, cores):
    assert dict(decoded(resizing(*sizes)).shape.requests)["cpu"] == cores * 1000


def test_a_shrinking_pod_keeps_its_capacity():
    cluster = [node_manifest(), resizing("1", "3", "3")]
    assert "Insufficient cpu" in fate(cluster, pod_manifest(cpu="2"))


def test_a_shrinking_init_container_keeps_its_capacity():
    status = {"initContainerStatuses": [{"name": "i", "resources": {"requests": {"cpu": "3"}}}]}
    shrinking = pod(initContainers=[container("i", {"cpu": "2"})], status=status)
    assert dict(shrinking.shape.requests)["cpu"] == 3000


def test_cpus_that_a_resource_claim_holds_count_on_the_node():
    claim = {
        "containers": ["a", "b"],
        "mapping": [{"name": "cpu", "quantity": "2"}],
        "overhead": [{"name": "cpu", "perPod": "100m", "perContainer": "10m"}],
    }
    holder = pod(cpu="1", status={"nodeAllocatableResourceClaimStatuses": [claim]})
    assert dict(holder.shape.requests)["cpu"] == 3120


RESTARTS = {"restartPolicy": "Never", "restartPolicyRules": [{"action": "RestartAllContainers"}]}
MOUNTS = {"volumeMounts": [{"name": "a", "mountPath": "/a", "bindMountOptions": ["noexec"]}]}


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        ("RestartAllContainersOnContainerExits", {"containers": [container(**RESTARTS)]}),
        ("RestartAllContainersOnContainerExits", {"initContainers": [container("i", **RESTARTS)]}),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        ("VolumeBindMountOptions", {"containers": [container(**MOUNTS)]}),
    ],
)
def test_a_node_must_declare_what_the_pod_needs(feature, spec):
    old, new = node_manifest("a"), node_manifest("b")
    new["status"]["declaredFeatures"] = ["Other", feature]
    assert fate([old, new], pod_manifest(**spec)) == "b"
    assert f"1 node(s) didn't declare the feature {feature}" in fate([old], pod_manifest(**spec))
    assert passed_by_extender([old], pod_manifest(**spec)) == {"a"}


@pytest.mark.parametrize("spec", [{"hostNetwork": True}, {"hostUsers": False}])
def test_half_of_a_feature_needs_no_declaration(spec):
    assert fate([node_manifest()], pod_manifest(**spec)) == "node"


def test_a_driver_may_insist_on_being_installed():
    driver = storage.csi_driver(reports_capacity=False)
    bound = storage.volume("disk", phase="Bound", claimRef={"namespace": "default", "name": "data"})
    cluster = [node_manifest("a"), node_manifest("b"), driver, bound]
    cluster += [storage.claim("data", bound_to="disk"), storage.csi_node("a", {"other": 3})]
    asking = pod_manifest(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    assert fate(cluster, asking) == "a"
    driver["spec"]["preventPodSchedulingIfMissing"] = True
    assert f"2 node(s) didn't have the CSI driver {storage.DRIVER}" in fate(cluster, asking)

    scheduler = scheduler_with(map(decoded, [*cluster, asking]))
    assert settle(scheduler) == {}
    scheduler.observe(decoded(storage.csi_node("b", {storage.DRIVER: None})))
    assert settle(scheduler) == {"pod": "b"}


@pytest.mark.parametrize(
    ("taint", "operator", "value", "tolerated"),
    [
        ("1000", "Gt", "100", True), ("100", "Gt", "100", False), ("99", "Lt", "100", True),
        ("100", "Lt", "100", False), ("0", "Gt", "-1", True), ("1000", "Gt", "+100", False),
        ("01000", "Gt", "100", False), ("high", "Gt", "1", False), ("1", "Gt", "", False),
        (str(2**63), "Gt", "1", False), (str(2**63 - 1), "Gt", "1", True), ("1", "Gt", "-0", False),
    ],
)  # fmt: skip
def test_tolerations_compare_numbers(taint, operator, value, tolerated):
    assert Toleration("k", operator, value).tolerates(Taint("k", taint, "NoSchedule")) == tolerated


def test_a_comparing_toleration_admits_a_pod():
    cluster = [
        node_manifest(name, taints=[{"key": "level", "value": level, "effect": "NoSchedule"}])
        for name, level in (("a", "50"), ("b", "1000"))
    ]
    tolerations = [{"key": "level", "operator": "Gt", "value": "100"}]
    assert fate(cluster, pod_manifest(tolerations=tolerations)) == "b"


@pytest.mark.parametrize(
    ("field", "value"),
    [("schedulingGroup", {"podGroupName": "g"}), ("workloadRef", {"name": "w", "podGroup": "g"})],
)
def test_a_native_gang_waits_for_its_group_unless_kube_scheduler_places_it(field, value):
    said = fate([node_manifest()], pod_manifest(**{field: value}))
    assert said.startswith("WaitingForGang: ")
    assert "is not found in scheduling.k8s.io" in said
    theirs = pod_manifest(**{field: value}, schedulerName="default-scheduler")
    assert passed_by_extender([node_manifest()], theirs) == {"node"}


def passed_by_extender(cluster, manifest):
    scheduler = scheduler_with(map(decoded, cluster))
    names = list(scheduler.view.nodes)
    resolvable, unresolvable = scheduler.view.extender.rejections(
        scheduler.view.with_job(decoded(manifest)), names
    )
    return set(names) - resolvable.keys() - unresolvable.keys()


@pytest.mark.parametrize("resource", [GPU, "deviceclass.resource.kubernetes.io/gpu"])
def test_a_resource_that_only_dra_provides_waits_for_devices(resource):
    said = fate([node_manifest(), GPU_CLASS], pod_manifest(requests={resource: "1"}))
    assert said.startswith("Unschedulable: ")
    assert "too few devices that suit" in said


def test_a_device_plugin_still_serves_a_resource_that_a_class_names():
    cluster = [node_manifest("a"), node_manifest("b", allocatable={GPU: "1"}), GPU_CLASS]
    assert fate(cluster, pod_manifest(requests={GPU: "1"})) == "b"
    assert fate(cluster, pod_manifest(requests={GPU: "2"})).startswith("Unschedulable: ")


def test_an_autoscaler_may_still_bring_a_node_with_a_device_plugin():
    shapes = (NodeShape(allocatable={"cpu": "4", "memory": "1Gi", GPU: "1"}),)
    objects = [decoded(GPU_CLASS), pod(requests={GPU: "1"})]
    scheduler = scheduler_with([node()], objects, node_shapes=shapes)
    assert settle(scheduler) == {}
    assert scheduler.view.why_waiting("pod").reason == "Unschedulable"


def test_the_reason_follows_the_class():
    scheduler = scheduler_with([node()], [pod(requests={GPU: "1"})])
    reasons = []
    for change in (scheduler.observe, scheduler.forget):
        settle(scheduler)
        change(decoded(GPU_CLASS))
        settle(scheduler)
        reasons.append(scheduler.view.why_waiting("pod").message)
    assert "too few devices" in reasons[0]
    assert f"Insufficient {GPU}" in reasons[1]


def test_a_worker_is_told_of_device_classes():
    (page,) = scheduler_with([decoded(GPU_CLASS)])._cluster.index(Journal).begin()
    assert [kind for kind, _ in page.stored] == ["DeviceClass"]


def test_the_extender_leaves_only_dra_to_kube_scheduler():
    nodes = [
        node_manifest("dra"),
        node_manifest("small", "1"),
        node_manifest("few", allocatable={GPU: "1"}),
        node_manifest("many", allocatable={GPU: "2"}),
    ]
    asking = pod_manifest(cpu="2", requests={GPU: "2"})
    assert passed_by_extender(nodes, asking) == {"many"}
    assert passed_by_extender([*nodes, GPU_CLASS], asking) == {"dra", "many"}


def node_affinity(**fields):
    return {"affinity": {"nodeAffinity": fields}}


TERM = selecting({"app": "a"}, HOST)


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"tolerations": [{"expression": "true"}]}, "spec.tolerations.expression"),
        (
            {"tolerations": [{"key": "a", "operator": "SemverGt"}]},
            "spec.tolerations.operator=SemverGt",
        ),
        (
            node_affinity(**{REQUIRED: {"nodeSelectorTerms": [{"matchCEL": ["true"]}]}}),
            f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms.matchCEL",
        ),
        ({"affinity": {"rackAffinity": {"a": 1}}}, "spec.affinity.rackAffinity"),
        (
            affinity(apart=[TERM | {"atMost": 2}]),
            f"spec.affinity.podAntiAffinity.{REQUIRED}.atMost",
        ),
        (spread({}, HOST, minPods=2), "spec.topologySpreadConstraints.minPods"),
        (
            spread({}, HOST, whenUnsatisfiable="Evict"),
            "spec.topologySpreadConstraints.whenUnsatisfiable=Evict",
        ),
        ({"resources": {"burst": {"cpu": "1"}}}, "spec.resources.burst"),
        (
            {"containers": [{"name": "a", "resources": {"burst": {"cpu": "1"}}}]},
            "spec.containers.resources.burst",
        ),
        ({"numaPolicy": "single"}, "spec.numaPolicy"),
        ({"helpers": [container(requests={"cpu": "9"})]}, "spec.helpers"),
    ],
)
def test_an_unknown_scheduling_field_stops_a_pod(spec, path):
    said = fate([node_manifest()], pod_manifest(**spec))
    assert said.startswith(f"UnsupportedConstraint: The pod uses {path}, ")
    assert decoded(pod_manifest(nodeName="node", **spec)).shape.unknown_fields == ()
    ignoring = scheduler_with([node()], ignored_pod_fields=(path,))
    assert explain(ignoring, decoded(pod_manifest(**spec))).reason != "UnsupportedConstraint"


@pytest.mark.parametrize(
    "spec",
    [
        {"timeZone": "UTC"},
        {"placementHints": {}},
        {"containers": [container(ulimits=[{"name": "nofile"}])]},
        {"tolerations": [{"operator": "Exists", "effect": "", "expression": ""}]},
        affinity(apart=[{"weight": 1, "podAffinityTerm": TERM | {"atMost": 2}}], when="preferred"),
        node_affinity(preferredDuringSchedulingPreferredDuringExecution=[{"weight": 1}]),
        spread({}, HOST, whenUnsatisfiable="ScheduleAnyway", minPods=2),
    ],
)
def test_a_harmless_new_field_stops_nothing(spec):
    assert feasible(scheduler_with([node()]), decoded(pod_manifest(**spec))) == {"node"}


def test_every_field_of_the_client_library_is_known():
    assert set(client.V1PodSpec.attribute_map.values()) <= SPEC_FIELDS.keys()
    assert set(client.V1Container.attribute_map.values()) == CONTAINER_FIELDS.keys()


def test_names_alone_would_have_told_the_existing_fields_apart():
    found = set(filter(looks_like_scheduling, SPEC_FIELDS | CONTAINER_FIELDS))
    assert found == {
        *("affinity", "nodeName", "nodeSelector", "overhead", "preemptionPolicy", "priority"),
        *("priorityClassName", "resourceClaims", "resources", "schedulerName", "schedulingGates"),
        *("schedulingGroup", "tolerations", "topologySpreadConstraints", "workloadRef"),
    }
