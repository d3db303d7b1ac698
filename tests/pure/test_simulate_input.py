"""Files as people have them read like clean ones, and a broken one is named."""

import json
import random
from pathlib import Path

import pytest
import yaml

from podyard.errors import BadInput
from podyard.manifests import files
from podyard.manifests.pods import pod_of
from tests.builders import node_manifest, pod_manifest
from tests.simulating import placements, report, run, thing, workload

EXAMPLES = Path(__file__).parents[2] / "examples/simulate"
CLUSTER, WORK = EXAMPLES / "cluster.yaml", (EXAMPLES / "work.yaml").read_text()
OBJECTS = list(yaml.safe_load_all(WORK))
JOB = {key: value for key, value in OBJECTS[0].items() if key not in ("kind", "apiVersion")}

FORMS = {
    "crlf and a mark": WORK.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": WORK.replace("\n", "\r\n").encode("utf-16"),
    "a comment in Latin-1": f"# café\n{WORK}".encode("cp1252"),
    "empty documents": f"---\n# nothing\n---\n{WORK}\n---\n...\n",
    "millicores": WORK.replace("cpu: 0.5", "cpu: 500m"),
    "nulls": WORK.replace("  name: train", "  name: train\n  labels:\n  creationTimestamp: null"),
    "json array": json.dumps(OBJECTS),
    "json lines": "\n".join(map(json.dumps, OBJECTS)),
    "list": yaml.dump({"apiVersion": "v1", "kind": "List", "items": OBJECTS}),
    "typed list": yaml.dump_all([{"kind": "JobList", "items": [JOB]}, OBJECTS[1]]),
    "other kinds": yaml.dump_all([thing("Service", "train"), *OBJECTS, thing("Secret", "s")]),
}


@pytest.mark.parametrize("given", FORMS.values(), ids=FORMS)
def test_the_form_of_a_file_changes_nothing(given):
    result = run(CLUSTER, given=given)
    assert (result.stdout, result.stderr) == (run(EXAMPLES).stdout, "")


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("256Gi", "4GB", "line 16: Job train: spec.template.spec.containers[0].resources.limits"),
        ("256Gi", "4GB", "memory: '4GB' is not a quantity; write 4G or 4Gi"),
        ("cpu: 32", "cpu: -1", "cpu: it must not be negative"),
        ("cpu: 32", "cpus: 32", "no resource named cpus; did you mean cpu?"),
        (
            "limits:",
            "limit:",
            "line 14: Job train: spec.template.spec.containers[0].resources.limit",
        ),
        ("limits:", "limit:", "unknown field; did you mean limits?"),
        ("restartPolicy: Never", "limits: {}", "does not belong here; check its indentation"),
        ("parallelism: 2", "parallelism: '2'", "line 6: Job train: spec.parallelism: it must be a"),
        ("parallelism: 2", "parallelism: 2000000000", "more than the limit of 150,000 pods"),
        ("        app: dashboard", "        app: 1.10", "labels.app: it must be text, in quotes"),
        ("kind: Job", "kind: job", "line 2: unknown kind job; did you mean Job?"),
        ("batch/v1\nkind: Job", "node.k8s.io/v1\nkind: Runtimeclas", "did you mean RuntimeClass?"),
        ("kind: Job\n", "", "line 1: this object has no kind"),
        ("  name: train\n", "", "line 1: this Job has no metadata.name"),
        ("---\n", "", "line 18: apiVersion is set twice; is a `---` missing"),
    ],
)
def test_a_broken_file_is_named_with_its_line_and_field(tmp_path, old, new, problem):
    file = tmp_path / "work.yaml"
    file.write_text(WORK.replace(old, new))
    with pytest.raises(BadInput, match=r"work\.yaml, line ") as error:
        run(file)
    assert problem in str(error.value)


def test_no_value_of_the_wrong_type_gives_a_traceback():
    claim = {"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}
    volumes = [{"name": "v", "ephemeral": {"volumeClaimTemplate": claim}}]
    objects = [
        node_manifest(),
        pod_manifest(volumes=volumes, runtimeClassName="r", hostNetwork=True),
        workload("StatefulSet", "db", volumeClaimTemplates=[claim]),
        thing("RuntimeClass", "r", overhead={"podFixed": {"cpu": 1}}),
        thing("StorageClass", "s", provisioner="p", volumeBindingMode="Immediate"),
        thing("PodDisruptionBudget", "b", spec={"selector": {}, "minAvailable": 1}, status={}),
    ]

    def slots(value):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from slots(value[key])

    rng, refused = random.Random(1), 0
    for holder, key in list(slots(objects)):
        kept, holder[key] = holder[key], rng.choice([None, 7, "x", True, [], [None], {"a": []}])
        try:
            assert run(given=objects).return_value in (0, 1)
        except BadInput:
            refused += 1
        holder[key] = kept
    assert refused > 50


def test_a_folder_is_read_to_any_depth_without_what_is_not_a_manifest(tmp_path):
    for name, content in {
        "b/deep/pod.JSON": pod_manifest("deep"),
        "a.yml": node_manifest(),
        "values.yaml": {"replicas": 3},
        ".git/pod.yaml": pod_manifest("hidden"),
        "notes.txt": pod_manifest("text"),
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    assert placements(tmp_path) == {"deep": "node"}
    assert "values.yaml holds no Kubernetes object" in run(tmp_path).stderr


def test_an_empty_file_as_a_failed_export_leaves_draws_a_warning():
    assert "standard input holds no Kubernetes object" in run(CLUSTER, given="").stderr
    with pytest.raises(BadInput, match="nothing to simulate"):
        run(given="")


def test_input_past_the_size_limit_is_refused_before_any_is_parsed(tmp_path):
    (tmp_path / "a.yaml").write_text("{{{")
    with (tmp_path / "b.yaml").open("wb") as file:
        file.truncate(files.MAX_MIB * 2**20)
    with pytest.raises(BadInput, match=r"b\.yaml: the input is larger than the limit of 128 MiB"):
        run(tmp_path)


@pytest.mark.parametrize(
    ("extra", "warning"),
    [
        (thing("Job", "j") | {"apiVersion": "example.com/v1"}, "not simulated: 1 Job"),
        (thing("DeploymentConfig", "d"), "not simulated: 1 DeploymentConfig"),
        (thing("ResourceQuota", "q"), "not simulated: 1 ResourceQuota"),
        (pod_manifest(cpu="2"), "Pod pod is given twice; the last"),
        (pod_manifest(novelty={}), "skipped the unknown field spec.novelty"),
        (thing("Node", "node", status={"capacity": {"cpu": 2}}), "is taken to hold 110"),
    ],
)
def test_what_is_skipped_or_assumed_is_said(extra, warning):
    given = [node_manifest(), pod_manifest(), extra]
    assert warning in run(given=given).stderr
    assert placements(given=given) == {"pod": "node"}


@pytest.mark.parametrize("flags", [(), ("--each",), ("--timeline",)])
def test_absurd_numbers_give_an_answer(flags):
    node = node_manifest()
    node["status"]["allocatable"] |= {"pods": "1e400", "memory": "1e400"}
    node["status"]["images"] = [{"names": ["busybox:latest"], "sizeBytes": 10**30}]
    given = [node, node_manifest("other"), pod_manifest(), pod_manifest("vast", "1e400")]
    assert [bool(node) for node in placements(*flags, given=given).values()] == [True, False]
    assert run(*flags, given=given).return_value == 1


@pytest.mark.parametrize(
    "spec",
    [
        {"tolerations": [{"key": "k", "operator": "Resembles"}]},
        {"tolerations": [{"key": "k", "expression": "true"}]},
        {"placementGroup": {"name": "g"}},
    ],
)
def test_a_scheduling_field_that_is_newer_than_podyard_holds_its_pod(spec):
    assert placements(given=[node_manifest(), pod_manifest(**spec)]) == {"pod": None}


def test_fields_of_later_versions_reach_the_scheduler():
    node = node_manifest(taints=[{"key": "level", "value": "1000", "effect": "NoSchedule"}])
    node["status"]["declaredFeatures"] = ["UserNamespacesHostNetworkSupport"]
    toleration = {"key": "level", "operator": "Gt", "value": "100"}
    pod = pod_manifest(tolerations=[toleration], hostNetwork=True, hostUsers=False)
    devices = thing("DeviceClass", "gpu", spec={}) | {"apiVersion": "resource.k8s.io/v1"}
    result = run(given=[node, devices, pod])
    assert (result.return_value, result.stderr) == (0, "")


def test_nodes_written_by_hand_get_the_labels_of_a_kubelet():
    nodes = [thing("Node", name, status=node_manifest()["status"]) for name in "ab"]
    selector = {"kubernetes.io/hostname": "b", "kubernetes.io/os": "linux"}
    assert placements(given=[*nodes, pod_manifest(nodeSelector=selector)]) == {"pod": "b"}


def test_names_cannot_drive_the_terminal():
    name = "a\x1b[2J[bold]\nb"
    given = [node_manifest(name), pod_manifest(name), pod_manifest("x" + name, cpu="9")]
    text = run(given=[*given, thing(name + "Unheard", "u")]).output
    assert "\x1b" not in text
    assert text.count("a\\x1b[2J[bold]\\nb") >= 3
    assert report(given=given)["pods"][0]["name"] == name


def test_one_manifest_gives_a_pod_and_how_many_run_at_once():
    job = workload("Job", "j", "2", {"runtimeClassName": "r"}, parallelism=5, completions=3)
    pod, copies, warnings = pod_of(job)
    assert (dict(pod.shape.requests)["cpu"], pod.labels["job-name"], copies) == (2000, "j", 3)
    assert warnings == ["runtimeClassName was not evaluated"]
    assert pod_of({"spec": pod_manifest()["spec"]}).copies == 1
    with pytest.raises(BadInput, match=r"the manifest: Pod pod: spec\.containers.*4G or 4Gi"):
        pod_of(pod_manifest(requests={"memory": "4GB"}))
