import pytest

from podyard.cli import pod_names
from podyard.daemon import doctor
from podyard.errors import BadInput
from podyard.settings.extender import ExtenderSettings
from podyard.settings.schema import Settings, TlsSettings
from tests.builders import node


@pytest.mark.parametrize(
    ("pod", "namespace", "expected"),
    [("a", None, "default"), ("a", "lab", "lab"), ("lab/a", None, "lab"), ("pod/a", "lab", "lab")],
)
def test_a_pod_is_named_in_any_of_kubectls_ways(pod, namespace, expected):
    assert pod_names.split(pod, namespace) == (expected, "a")


def test_two_namespaces_for_one_pod_are_bad_input():
    with pytest.raises(BadInput, match="lab/a is not in --namespace other"):
        pod_names.split("lab/a", "other")


def test_the_doctor_finds_a_file_that_would_stop_the_start(tmp_path):
    missing = tmp_path / "missing.pem"
    finding = doctor._settings(Settings(tls=TlsSettings(missing, missing)))
    assert finding.result == "warning"
    assert f"cannot use {missing} for TLS" in finding.message


@pytest.mark.parametrize(
    ("enabled", "result", "told"),
    [(False, "warning", "may race"), (True, "ok", "1 shared with kube-scheduler, which is safe")],
)
def test_the_doctor_lets_an_extender_share_nodes(enabled, result, told):
    nodes = [node("shared"), node("ours", taints=[{"key": "batch", "effect": "NoSchedule"}])]
    finding = doctor._nodes(nodes, Settings(extender=ExtenderSettings(enabled=enabled)))
    assert (finding.result, told in finding.message) == (result, True)
