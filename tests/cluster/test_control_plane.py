"""The servers and the client that the other cluster tests rely on."""

from contextlib import closing

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import EVENTS, NODES, PODS, Kube, Refused


def test_a_wipe_removes_even_what_finalizers_hold(kube):
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "x"}}
    held = {"namespace": "other", "finalizers": ["example.com/hold"]}
    kube.create_many([space, node_manifest("a")])
    kube.call("POST", "/apis/coordination.k8s.io/v1/namespaces/default/leases", lease)
    kube.create_many([pod_manifest("held", metadata=held), pod_manifest("bound", nodeName="a")])

    kube.wipe()

    assert kube.list(PODS) == kube.list(NODES) == kube.list(EVENTS) == []
    assert kube.get(space) is kube.get(lease) is None


def test_plain_users_have_no_rights(control_plane, kube):
    user = Kube(control_plane, control_plane.tokens["user-1"])
    with closing(user), pytest.raises(Refused, match="HTTP 403"):
        user.list(PODS)


def test_redis_comes_back_empty(redis_server):
    redis_server.client().set("key", "value")
    redis_server.stop()
    redis_server.start()
    assert redis_server.client().keys() == []
