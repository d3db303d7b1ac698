import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podyard.errors import BadInput
from tests.builders import container, node, pod, pod_manifest
from tests.pure.asking import answer
from tests.pure.yard import HOST, affinity, scheduler_with, selecting

GPU = "nvidia.com/gpu"
NODES = [
    node("plain"),
    node(
        "special",
        "8",
        allocatable={GPU: "2", "ephemeral-storage": "100Gi"},
        labels={"example.com/kind": "gpu"},
        taints=[{"key": "example.com/for", "value": "ml", "effect": "NoSchedule"}],
    ),
]
ADMITTED = {"other": {"toleration.example.com/for": "ml"}}


def ask(request, nodes=NODES):
    cluster = scheduler_with(nodes, [pod("old", nodeName="plain")])._cluster
    return answer(cluster, json.dumps(request))


def job(template, **spec):
    spec["template"] = {"metadata": {"labels": {"app": "x"}}, "spec": template["spec"]}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec}


@pytest.mark.parametrize(
    ("request_", "verdict"),
    [
        ({}, "now"),
        ({"cores": 3, "ram": "16Gi", "time": "1h30m", "disk": None}, "now"),
        ({"cores": 0.5, "count": 6, "time": 90}, "now"),
        ({"cores": 0.5, "count": 7}, "later"),
        ({"ram": "17Gi"}, "never"),
        ({"disk": "1Gi"}, "never"),  # the node that it may use reports none
        ({"disk": "100Gi", **ADMITTED}, "now"),
        ({"disk": "101Gi", **ADMITTED}, "never"),
        ({"resources": {GPU: 2}, **ADMITTED}, "now"),
        ({"resources": {GPU: 1}, "other": {"toleration.example.com/for": ""}}, "now"),
        ({"resources": {GPU: 1}, "other": {"toleration.example.com/for": "web"}}, "never"),
        ({"resources": {GPU: 1}, "other": {"toleration.example.com/for": "ml:NoExecute"}}, "never"),
        ({"other": {"nodeSelector.example.com/kind": "gpu"}}, "never"),
        ({"other": {"nodeSelector.example.com/kind": "gpu", **ADMITTED["other"]}}, "now"),
        ({"pod": pod_manifest(cpu="3")}, "now"),
        ({"pod": pod_manifest(cpu="2"), "count": 2}, "later"),
        ({"pod": job(pod_manifest(), parallelism=9, completions=3)}, "now"),
        ({"pod": job(pod_manifest(), parallelism=5, suspend=True)}, "later"),
        ({"pod": {"spec": {"containers": [{"resources": {"limits": {"cpu": 5}}}]}}}, "never"),
    ],
)
def test_verdicts(request_, verdict):
    found = ask(request_)
    assert (found.verdict, found.ephemeral, found.warnings) == (verdict, True, ())


def test_disk_is_refused_as_the_scheduler_would_if_no_node_reports_it():
    for request in ({"disk": "1Ti"}, {"pod": pod_manifest(requests={"ephemeral-storage": "1Ti"})}):
        found = ask(request, NODES[:1])
        assert (found.verdict, found.ephemeral) == ("never", False)
        assert "ephemeral-storage is short" in found.error
    assert ask({"disk": 0}, NODES[:1]).verdict == "now"


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        ({"other": {"cloud_os": "x", "cloud_script": "y"}}, "cloud_os, cloud_script"),
        ({"ram": 4096}, "in bytes"),
        ({"pod": pod_manifest(runtimeClassName="kata")}, "runtimeClassName"),
        ({"pod": pod_manifest(volumes=[{"name": "tmp", "ephemeral": {}}]), "count": 2}, "tmp"),
    ],
)
def test_what_has_no_effect_is_named(request_, named):
    found = ask(request_)
    assert found.verdict == "now"
    assert [named in warning for warning in found.warnings] == [True]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (7, "a request must be a JSON object"),
        ({"memory": "1Gi"}, "memory: unknown field; did you mean ram?"),
        ({"ram": "4GB"}, "ram: '4GB' is not a quantity; write 4G or 4Gi"),
        ({"cores": -1}, "cores: it must not be negative"),
        ({"cores": True}, "cores: it must be a quantity"),
        ({"time": "soon"}, "time: 'soon' is not a duration"),
        ({"count": 0}, "count: it must be from 1"),
        ({"count": 1.5}, "count: it must be a whole number"),
        ({"resources": {"gpu": 1}}, "resources.gpu: no such resource"),
        ({"cores": 1, "resources": {"cpu": 1}}, "resources.cpu: it is given twice"),
        ({"resources": {f"a/{n}": 1 for n in range(65)}}, "resources: it may have at most 64"),
        ({"other": {"a": 1}}, "other: it must be a map of strings"),
        ({"other": {"toleration.a": "b:Never"}}, "other.toleration.a: the effect"),
        ({"pod": pod_manifest(), "ram": "1Gi"}, "ram: it cannot be given beside pod"),
        ({"pod": {"kind": "Service"}}, "pod: there is no pod to place"),
        ({"pod": pod_manifest(containers=[container(requests={"cpu": "x"})])}, "requests.cpu"),
        (
            {"pod": job(pod_manifest(**affinity(apart=[selecting({}, HOST)])), parallelism=10_000)},
            "limit of 100,000 steps",
        ),
    ],
)
def test_a_mistake_names_its_field(request_, message):
    with pytest.raises(BadInput) as raised:
        ask(request_)
    assert message in str(raised.value)


WORDS = [
    "cores",
    "ram",
    "disk",
    "time",
    "count",
    "other",
    "resources",
    "pod",
    "manifests",
    "kind",
    "spec",
    "metadata",
    "containers",
    "a/b",
    "Job",
]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from([*WORDS, "1e999", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(WORDS[:9]), JSON, max_size=2))
def test_any_json_is_answered_or_refused(request_):
    try:
        verdict = ask(request_).verdict
    except BadInput:
        verdict = "refused"
    assert verdict in ("now", "later", "never", "refused")


def test_a_worker_starts_without_numpy():
    code = "import sys, podyard.workers.process; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
