import json
import sys
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from kubernetes.config import incluster_config

from podyard.errors import BadInput, Unreachable
from podyard.kube.credentials import CredentialSource


@pytest.fixture(autouse=True)
def nowhere(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)


def kubeconfig(path, name="main", user=None, current=None):
    path.parent.mkdir(exist_ok=True)
    config = {
        "current-context": current or name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.test"}}],
        "users": [{"name": name, "user": user or {"token": f"{name}-token"}}],
    }
    path.write_text(json.dumps(config))
    return path


def plugin(code):
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", code]}}


def test_the_order_is_flag_variable_service_account_home(tmp_path, monkeypatch):
    with pytest.raises(BadInput, match="no cluster credentials"):
        CredentialSource(None, None)
    kubeconfig(tmp_path / ".kube/config", "home")
    assert CredentialSource(None, None).load().context == "home"

    token, authority = tmp_path / "token", tmp_path / "ca.crt"
    token.write_text("pod-token")
    trustme.CA().cert_pem.write_to_path(authority)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(authority))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    in_pod = CredentialSource(None, None).load()
    assert (in_pod.server, in_pod.authorization.lower()) == (
        "https://127.0.0.1:6443",
        "bearer pod-token",
    )

    files = [tmp_path / "missing", kubeconfig(tmp_path / "a", "a"), kubeconfig(tmp_path / "b", "b")]
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)))
    assert CredentialSource(None, None).load().context == "a"
    assert CredentialSource(None, "b").load().authorization == "Bearer b-token"
    assert CredentialSource(kubeconfig(tmp_path / "flag", "flag"), None).load().context == "flag"


def test_a_reload_reads_the_new_token_and_keeps_to_its_context(tmp_path):
    (tmp_path / "token").write_text("old\n")
    path = kubeconfig(tmp_path / "config", user={"tokenFile": "token"})
    source = CredentialSource(path, None)
    first = source.load()
    (tmp_path / "token").write_text("new\n")
    kubeconfig(path, user={"tokenFile": "token"}, current="production")
    second = source.load()
    assert (first.authorization, second.authorization) == ("Bearer old", "Bearer new")
    assert second.tls is first.tls
    assert "Bearer" not in repr(second)


def test_a_plugins_token_is_renewed_before_it_expires(tmp_path):
    expiry = (datetime.now(UTC) + timedelta(minutes=10)).strftime("%Y-%m-%dT%H:%M:%SZ")
    status = {"token": "short-lived", "expirationTimestamp": expiry}
    reply = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": status,
    }
    path = kubeconfig(tmp_path / "config", user=plugin(f"print({json.dumps(reply)!r})"))
    loaded = CredentialSource(path, None).load()
    assert loaded.authorization == "Bearer short-lived"
    assert 0 < loaded.good_for <= 300


def test_a_missing_plugin_is_bad_input_with_its_hint(tmp_path):
    user = plugin("")
    user["exec"] |= {"command": "./absent", "installHint": "Install it first."}
    with pytest.raises(BadInput, match=r"absent cannot be run: No such file.* Install it first"):
        CredentialSource(kubeconfig(tmp_path / "config", user=user), None).load()


def test_a_failing_plugin_is_a_fault_that_may_pass(tmp_path):
    path = kubeconfig(tmp_path / "config", user=plugin("raise SystemExit('please log in')"))
    with pytest.raises(Unreachable, match=r"credential plugin failed: .*please log in"):
        CredentialSource(path, None).load()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("just words", "not a kubeconfig"),
        ("token: s3cret: x", "line 1 is not valid YAML"),
    ],
)
def test_a_broken_kubeconfig_is_named_and_not_quoted(tmp_path, text, message):
    (tmp_path / "config").write_text(text)
    with pytest.raises(BadInput, match=message) as caught:
        CredentialSource(tmp_path / "config", None).load()
    assert "s3cret" not in str(caught.value)


def test_a_token_of_two_lines_is_named_and_not_quoted(tmp_path):
    path = kubeconfig(tmp_path / "config", user={"token": "s3cret\nmore"})
    with pytest.raises(BadInput, match=r"Authorization holds a line break or a control code$"):
        CredentialSource(path, None).load()


def test_a_misspelt_context_gets_the_near_one(tmp_path):
    with pytest.raises(BadInput, match="no context mian; did you mean main"):
        CredentialSource(kubeconfig(tmp_path / "config"), "mian").load()
