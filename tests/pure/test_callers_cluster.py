import pytest

from podyard.cli.cluster import CallersCluster
from podyard.errors import BadInput

KUBECONFIG = """
current-context: lab
contexts: [{name: lab, context: {namespace: vision}}, {name: bare, context: {}}]
"""


def test_the_default_namespace_is_the_contexts(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    assert CallersCluster().default_namespace() == "default"
    (tmp_path / "config").write_text(KUBECONFIG)
    assert CallersCluster().default_namespace() == "vision"
    assert CallersCluster(context="bare").default_namespace() == "default"
    with pytest.raises(BadInput, match="no context lob; did you mean lab"):
        CallersCluster(context="lob").default_namespace()
