"""`simulate` against a real API server and real controllers."""

import copy
import json
import subprocess
from contextlib import closing

import pytest
import yaml

from podyard.manifests import files
from podyard.manifests.applied import AppliedManifests
from podyard.manifests.files import Origin
from podyard.manifests.manifest import manifests_of
from podyard.manifests.outlines import OUTLINES
from podyard.model.pod import decode_pod
from podyard.model.storage import decode_claim
from podyard.sandbox import programs
from podyard.sandbox.control_plane import ControlPlane
from podyard.settings.schema import Settings
from tests.builders import container, node_manifest, pod_manifest
from tests.cluster.kube import NODES, PODS, Kube, Refused
from tests.cluster.launcher import command
from tests.simulating import placements, report, thing, workload
from tests.waiting import wait_for

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
TERM = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "a"}}}
KEYED = TERM | {"matchLabelKeys": ["run", "absent"], "mismatchLabelKeys": ["team"]}
SPREAD = TERM | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "matchLabelKeys": ["run"]}
SANDBOXED = {"key": "sandboxed", "operator": "Exists", "effect": "NoSchedule"}
LIMITS = {"type": "Container", "max": {"cpu": "4"}, "min": {"memory": "1Mi", "cpu": "100m"}}
POLICIES = [
    thing("Namespace", "limited"),
    thing(
        "LimitRange",
        "l",
        {"namespace": "limited"},
        spec={"limits": [LIMITS | {"default": {"cpu": "2"}}]},
    ),
    thing("PriorityClass", "usual", value=7, globalDefault=True),
    thing("PriorityClass", "polite", value=100, preemptionPolicy="Never"),
    thing(
        "RuntimeClass",
        "kata",
        handler="kata",
        overhead={"podFixed": {"cpu": "250m", "memory": "120Mi"}},
        scheduling={"nodeSelector": {"kata": "yes"}, "tolerations": [SANDBOXED]},
    ),
]


def sized(name="main", **resources):
    return container(name, resources=resources)


def limited(**resources):
    return {"metadata": {"namespace": "limited"}, "containers": [sized(**resources)]}


ADMITTED = {
    "plain": {},
    "limits": {
        "containers": [
            sized(limits={"cpu": 2, "memory": "1Gi", "a.io/gpu": 1}, requests={"cpu": 0.5})
        ],
        "initContainers": [
            sized("i", limits={"cpu": 3}),
            sized("s", limits={"memory": 1e9}) | {"restartPolicy": "Always"},
        ],
    },
    "zero-request": {"containers": [sized(limits={"cpu": 2}, requests={"cpu": 0})]},
    "pod-level": {"resources": {"limits": {"cpu": 4, "memory": "2Gi"}}},
    "pod-level-zero": {"resources": {"limits": {"cpu": 4}}, "cpu": "0"},
    "pod-level-request": {"resources": {"requests": {"cpu": 3}}},
    "priority": {"priorityClassName": "polite"},
    "critical": {"priorityClassName": "system-node-critical"},
    "runtime": {"runtimeClassName": "kata", "nodeSelector": {"a": "b", "empty": None}},
    "host-network": {
        "hostNetwork": True,
        "containers": [container(ports=[{"containerPort": 53, "protocol": "UDP"}])],
    },
    "tolerant": {"tolerations": [{"operator": "Exists"}]},
    "half-tolerant": {"tolerations": [{"key": "node.kubernetes.io/not-ready", "value": "x"}]},
    "label-keys": {
        "labels": {"run": "1", "team": "t"},
        "topologySpreadConstraints": [SPREAD],
        "affinity": {
            "podAntiAffinity": {REQUIRED: [KEYED]},
            "podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": KEYED}]},
        },
    },
    "range-defaults": limited(),
    "range-limit": limited(limits={"cpu": 3}),
    "range-request": limited(requests={"cpu": 1}),
}
REFUSED = {
    "no-priority-class": {"priorityClassName": "gone"},
    "no-runtime-class": {"runtimeClassName": "gone"},
    "runtime-clash": {"runtimeClassName": "kata", "nodeSelector": {"kata": "no"}},
    "above-default-limit": limited(requests={"cpu": 3}),
    "above-maximum": limited(limits={"cpu": 5}),
    "below-minimum": limited(requests={"cpu": "50m"}),
}


def scene_of(objects):
    found = [(body, Origin("test")) for body in copy.deepcopy(objects)]
    return AppliedManifests(manifests_of(found, "default", []), {}, Settings(), [])


def test_pods_are_admitted_as_the_api_server_admits_them(kube):
    for policy in POLICIES:
        kube.create(policy)
    pods = {name: pod_manifest(name, **fields) for name, fields in (ADMITTED | REFUSED).items()}
    scene = scene_of([*POLICIES, *pods.values()])

    def admitted(manifest):
        path = kube.path(manifest).rpartition("/")[0]
        try:
            return decode_pod(json.dumps(kube.call("POST", path, manifest, dryRun="All")).encode())
        except Refused:
            return None

    wait_for(lambda: admitted(pods["runtime"]), "admission to see the last policy")
    for name, manifest in pods.items():
        real, ours = (
            admitted(manifest),
            scene.objects["Pod", manifest["metadata"]["namespace"], name],
        )
        assert (real is None) == (ours.uid in scene.refused) == (name in REFUSED), name
        if real:
            assert ours.shape == real.shape, name
            assert (ours.priority, ours.may_preempt) == (real.priority, real.may_preempt), name


SPELLINGS = {
    "repeated": "nodeSelector: {a: x, a: z}",
    "merged": "nodeSelector: {a: own, <<: {a: merged, b: merged}, b: own}",
    "truth": "hostNetwork: y",
    "empty-words": "restartPolicy: ''\n  nodeName: ''\n  priorityClassName: ''",
    "nulls": "tolerations:\n  affinity:\n  nodeSelector:\n  priorityClassName:",
    "empty-affinity": "affinity: {nodeAffinity: {}, podAffinity: ~}",
    "empty-toleration": "tolerations: [{operator: Exists, effect: '', key: ''}]",
    "numbers": "activeDeadlineSeconds: 1e3\n  terminationGracePeriodSeconds: 09",
    "escape": 'hostname: a # caf\xe9\n  imagePullSecrets: [{name: "it\\\'s"}]',
}
CONTAINER_SPELLINGS = {
    "amounts": "resources: {requests: {cpu: .5, memory: 1e3}, limits: {cpu: 1e0, memory: 2_000}}",
    "octal": "resources: {limits: {cpu: 010, memory: ' 1Gi'}}",
    "null-amount": "resources: {requests: {cpu: ~}, limits: {cpu: 2, memory: ~}}",
    "null-resources": "resources: {requests: ~, limits: {}}",
    "port": "ports: [{containerPort: 80.0, hostPort: 0x50, protocol: ''}]",
}


def test_a_file_means_what_it_means_to_kubectl(kube, control_plane, tmp_path):
    head = "apiVersion: v1\nkind: Pod\nmetadata: {{name: {}}}\nspec:\n  containers:\n"
    head += "  - name: c\n    image: i\n"
    pods = [f"{head.format(name)}  {line}\n" for name, line in SPELLINGS.items()]
    pods += [f"{head.format(name)}    {line}\n" for name, line in CONTAINER_SPELLINGS.items()]
    file, kubeconfig = tmp_path / "pods.yaml", tmp_path / "kubeconfig"
    file.write_text("---# next\n".join(pods), "cp1252")
    control_plane.write_kubeconfig(kubeconfig)
    kubectl = [programs.fetch() / "kubectl", "--kubeconfig", kubeconfig, "--cache-dir", tmp_path]
    kubectl += ["apply", "--dry-run=server", "-o", "json", "-f", file]
    applied = subprocess.run(kubectl, capture_output=True, text=True, check=False)
    assert applied.returncode == 0, applied.stderr

    scene = AppliedManifests(
        manifests_of(files.read([str(file)], []), "default", []), {}, Settings(), []
    )
    real = [decode_pod(json.dumps(pod).encode()) for pod in json.loads(applied.stdout)["items"]]
    assert len(real) == len(pods)
    for pod in real:
        ours = scene.objects["Pod", "default", pod.name]
        assert (ours.shape, ours.lifetime) == (pod.shape, pod.lifetime), pod.name


# Fields of versions after that of the server.
NEWER = {
    "declaredFeatures",
    "evictionResponders",
    "podPreemptionPolicy",
    "schedulingGroup",
    "workloadRef",
}


def test_the_outlines_name_exactly_the_api_servers_fields(kube):
    schemas = {}
    for group in (
        "api/v1",
        "apis/apps/v1",
        "apis/batch/v1",
        "apis/policy/v1",
        "apis/node.k8s.io/v1",
        "apis/scheduling.k8s.io/v1",
    ):
        schemas |= kube.call("GET", f"/openapi/v3/{group}")["components"]["schemas"]

    def compare(outline, schema, at):
        while "$ref" in schema or "allOf" in schema:
            schema = schemas[schema.get("allOf", [schema])[0]["$ref"].rpartition("/")[2]]
        if isinstance(outline, list):
            compare(outline[0], schema["items"], at)
        elif isinstance(outline, dict):
            fields = schema["properties"]
            if ... not in outline:
                assert outline.keys() - {"status"} - NEWER == fields.keys() - {"status"}, at
            for name in outline.keys() & fields.keys():
                compare(outline[name], fields[name], f"{at}.{name}")

    for kind, outline in OUTLINES.items():
        (schema,) = (schema for name, schema in schemas.items() if name.endswith(f".v1.{kind}"))
        compare(outline, schema, kind)


def test_workloads_make_the_pods_and_claims_that_their_controllers_make():
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    scratch = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}]
    objects = [
        node_manifest("open"),
        node_manifest("cordoned", unschedulable=True),
        node_manifest("tainted", taints=[{"key": "k", "effect": "NoSchedule"}]),
        thing(
            "StorageClass",
            "disk",
            default,
            provisioner="a.io/p",
            volumeBindingMode="WaitForFirstConsumer",
        ),
        workload("Job", "once"),
        workload("Job", "few", parallelism=5, completions=2, completionMode="Indexed"),
        workload("Job", "many", completions=9),
        workload("Job", "queue", parallelism=3),
        workload("Deployment", "web", replicas=2),
        workload("ReplicaSet", "lone"),
        workload("DaemonSet", "agent", pod={"hostNetwork": True}),
        workload(
            "StatefulSet",
            "db",
            pod={"volumes": scratch},
            replicas=2,
            ordinals={"start": 3},
            podManagementPolicy="Parallel",
            volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": spec}],
        ),
    ]
    scene = scene_of(objects)
    pods, claims = (
        [v for k, v in scene.objects.items() if k[0] == kind]
        for kind in ("Pod", "PersistentVolumeClaim")
    )

    def gist(pod):
        name = pod.name if pod.controller.kind == "StatefulSet" else pod.labels["app"]
        labels = sorted(pod.labels.keys() - {"pod-template-generation"})
        return repr((name, pod.controller.kind, labels, pod.shape))

    controllers = [
        "job",
        "deployment",
        "replicaset",
        "daemonset",
        "statefulset",
        "ephemeral-volume",
    ]
    with ControlPlane(controllers) as plane, closing(Kube(plane)) as kube:
        for made in objects:
            kube.create(made)
        all_claims = "/api/v1/persistentvolumeclaims"
        wait_for(lambda: len(kube.list(PODS)) >= 14 and len(kube.list(all_claims)) >= 4, "the pods")
        paths = [
            NODES,
            PODS,
            all_claims,
            "/apis/batch/v1/jobs",
            "/apis/storage.k8s.io/v1/storageclasses",
        ]
        paths += [f"/apis/apps/v1/{kind}s" for kind in controllers[1:5]]
        dump = {path: kube.list(path) for path in paths}

    real_pods = [decode_pod(json.dumps(pod).encode()) for pod in dump[PODS]]
    assert sorted(map(gist, pods)) == sorted(map(gist, real_pods))
    real_claims = [decode_claim(json.dumps(claim).encode()) for claim in dump[all_claims]]
    assert {(c.name, c.storage_class, c.size) for c in claims} == {
        (c.name, c.storage_class, c.size) for c in real_claims
    }
    everything = yaml.dump({"kind": "List", "items": [i for items in dump.values() for i in items]})
    assert placements(given=everything).keys() == {pod.name for pod in real_pods}


def test_files_are_laid_over_a_live_cluster_which_is_left_as_it_was(control_plane, kube):
    kube.create(thing("PriorityClass", "high", value=10))
    kube.create_many([node_manifest("a"), node_manifest("b", "2")])
    for made in (
        pod_manifest("runs", "3", nodeName="a", schedulerName="default-scheduler"),
        pod_manifest("ours"),
        pod_manifest("theirs", schedulerName="default-scheduler"),
    ):
        kube.create(made)
    before = kube.list(PODS), kube.list(NODES)
    live = "--from-cluster", "--kubeconfig", control_plane.kubeconfig
    job = workload("Job", "new", "2", {"priorityClassName": "high", "schedulerName": "other"})

    assert placements(*live, given=[job]) == {"ours": "a", "new-0": "b"}
    cordon = thing("Node", "b", spec={"unschedulable": True})
    ours, new = report(*live, given=[job, cordon])["pods"]
    assert (ours["node"], new["node"]) == ("a", None)
    assert "1 node(s) were cordoned" in new["reason"]
    assert (kube.list(PODS), kube.list(NODES)) == before


@pytest.mark.parametrize(("readable", "status"), [(["nodes", "pods"], 0), (["nodes"], 3)])
def test_only_nodes_and_pods_must_be_readable(control_plane, kube, tmp_path, readable, status):
    user, rbac = f"user-{len(readable)}", {"apiVersion": "rbac.authorization.k8s.io/v1"}
    rules = [{"apiGroups": [""], "resources": readable, "verbs": ["list"]}]
    kube.create(thing("ClusterRole", user, rules=rules) | rbac)
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": user},
        "subjects": [{"kind": "User", "name": user}],
    }
    kube.create(thing("ClusterRoleBinding", user, **binding) | rbac)
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "config", control_plane.tokens[user])
    result = command("simulate", "--from-cluster", "--kubeconfig", kubeconfig)
    assert result.returncode == status
    assert ("pods is forbidden" if status else "you may not list priorityclasses") in result.stderr
