"""The Helm chart: that it agrees with config/, and what its values do."""

import json
import re
import shlex
import subprocess

import pytest
import yaml
from msgspec.structs import fields

from podyard import __version__
from podyard.sandbox import programs
from podyard.settings import sources
from podyard.settings.schema import RELOADABLE, Settings
from tests.cluster.helm import by_identity, helm, rendered
from tests.cluster.shipped import ROOT

VALUES = yaml.safe_load((ROOT / "chart/values.yaml").read_text())
# What only one of the two ways has use for.
ONLY_HELM = re.compile(r"app.kubernetes.io/(instance|version|managed-by)|checksum/settings")


def essence(value):
    """Return a manifest without Helm's marks, empty fields, and defaults that the chart spells."""
    if isinstance(value, list):
        return [essence(each) for each in value]
    if not isinstance(value, dict):
        return re.sub(r"^(podyard-settings)-\w+|.*/(podyard:)", r"\1\2", str(value))
    fields = {key: essence(each) for key, each in value.items() if not ONLY_HELM.fullmatch(key)}
    if "name" in fields:
        fields.pop("labels", None)
    return {k: v for k, v in fields.items() if v and v not in ("IfNotPresent", "HTTP", "ClusterIP")}


def test_the_chart_installs_what_kustomize_does(tmp_path):
    command = [programs.fetch() / "kubectl", "kustomize", ROOT / "config"]
    plain = essence(list(by_identity(subprocess.check_output(command, text=True)).values()))
    chart = essence(list(rendered(tmp_path, "-n", "kube-system", admission="none").values()))

    def compared(objects):
        others = ("ConfigMap", "Secret", "FlowSchema")  # kube-system needs no FlowSchema
        return {(o["kind"], o["metadata"]["name"]): o for o in objects if o["kind"] not in others}

    assert compared(chart) == compared(plain)
    described = yaml.safe_load((ROOT / "chart/Chart.yaml").read_text())
    assert described["version"] == described["appVersion"] == __version__


def test_every_role_is_either_granted_by_default_or_a_power():
    listed = yaml.safe_load((ROOT / "config/kustomization.yaml").read_text())["resources"]
    powers = [f"rbac-{re.sub('(?=[A-Z])', '-', name).lower()}.yaml" for name in VALUES["powers"]]
    roles = [name for name in listed if name.startswith("rbac")]
    assert sorted(roles + powers) == sorted(file.name for file in ROOT.glob("config/rbac*.yaml"))
    manual = re.search(r"for role in (.*?);", (ROOT / "docs/deploying.md").read_text())[1]
    assert sorted(f"rbac{suffix}.yaml" for suffix in shlex.split(manual)) == sorted(roles)

    for name in roles:
        for document in yaml.safe_load_all((ROOT / "config" / name).read_text()):
            for rule in document.get("rules", ()):
                destroys = "delete" in rule["verbs"] or "pods/eviction" in rule["resources"]
                assert not destroys or rule["resources"] == ["scheduleplans"], name  # its own


def test_values_reach_the_roles_the_settings_and_the_monitoring(tmp_path):
    objects = rendered(
        tmp_path,
        *(
            "-n",
            "tools",
            "--api-versions",
            "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy",
        ),
        release="yard",
        image={"tag": 20261231},
        settings={"schedulerName": "batch", "lease": {"namespace": "tools"}, "api": {"qps": 10**6}},
        powers={"deleteStuck": True, "staging": ["a", "b"]},
        redis={"existingSecret": "mine"},
        existingSecret="tokens",
        monitoring={"serviceMonitor": True, "alerts": True, "dashboard": True},
    )
    account = [{"kind": "ServiceAccount", "name": "yard", "namespace": "tools"}]
    for (kind, _, name), each in objects.items():
        assert name.startswith("yard")
        if kind.endswith("RoleBinding"):
            subjects = [account[0] | {"name": name}] if name == "yard-metrics" else account
            assert (each["subjects"], each["roleRef"]["name"]) == (subjects, name)
    assert [place for _, place, name in objects if name == "yard-staging"] == [None, "a", "b"]
    assert objects["Role", "tools", "yard-lease"]["rules"][1]["resourceNames"] == ["batch"]
    assert not {"StatefulSet", "MutatingWebhookConfiguration"} & {k for k, *_ in objects}
    assert [name for kind, _, name in objects if kind == "Secret"] == ["yard-metrics"]
    policy = objects["MutatingAdmissionPolicy", None, "yard-default-scheduler"]
    assert policy["apiVersion"] == "admissionregistration.k8s.io/v1"
    [container] = objects["Deployment", "tools", "yard"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "podyard:20261231"

    file = tmp_path / "podyard.yaml"
    file.write_text(objects["ConfigMap", "tools", "yard-settings"]["data"]["podyard.yaml"])
    settings = sources.load(file, {}, {})
    assert (settings.monitor.delete_stuck, settings.api.qps) == (True, 10**6)
    assert (settings.preemption.victims, settings.gang.evict_partial) == ("none", False)

    alerts = yaml.safe_load((ROOT / "config/alerts.yaml").read_text())
    assert objects["PrometheusRule", "tools", "yard"]["spec"] == alerts
    assert json.loads(objects["ConfigMap", "tools", "yard"]["data"]["podyard.json"])["panels"]
    watched = objects["ServiceMonitor", "tools", "yard"]["spec"]
    secret = objects[
        "Secret", "tools", watched["endpoints"][0]["authorization"]["credentials"]["name"]
    ]
    assert secret["metadata"]["annotations"] == {
        "kubernetes.io/service-account.name": "yard-metrics"
    }
    labels = objects["Service", "tools", "yard"]["metadata"]["labels"]
    assert watched["selector"]["matchLabels"].items() <= labels.items()
    assert labels[watched["jobLabel"]] == "podyard"


def test_only_settings_that_need_a_restart_roll_the_pods(tmp_path):
    def template(settings):
        return rendered(tmp_path, settings=settings)["Deployment", "default", "podyard"]["spec"]

    reloadable = {f.encode_name: {"a": 1} for f in fields(Settings) if f.name in RELOADABLE}
    assert template({}) == template(reloadable) != template({"api": {"qps": 9}})


def test_a_misspelt_value_is_refused(tmp_path):
    with pytest.raises(AssertionError, match="preemtion"):
        helm(tmp_path, "template", "podyard", "./chart", "--set=powers.preemtion=true")


def test_without_the_lease_there_are_never_two_supervisors(tmp_path):
    settings = {"lease": {"enabled": False}}
    with pytest.raises(AssertionError, match="set replicas to 1"):
        rendered(tmp_path, settings=settings)
    objects = rendered(tmp_path, settings=settings, replicas=1)
    assert objects["Deployment", "default", "podyard"]["spec"]["strategy"] == {"type": "Recreate"}


@pytest.mark.parametrize("settings", [None, dict.fromkeys(["tls", "lease", "admission"])])
def test_a_key_with_nothing_under_it_is_as_if_left_out(tmp_path, settings):
    secret = {"existingSecret": "given"}  # or each rendering would make another
    given, plain = rendered(tmp_path, settings=settings, **secret), rendered(tmp_path, **secret)
    for key in ("Deployment", "default", "podyard"), ("ConfigMap", "default", "podyard-settings"):
        assert given[key] == plain[key]
