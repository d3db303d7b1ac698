"""A kubeconfig's `as` holds on every path to a real API server."""

import asyncio

import pytest
import yaml

from podyard.kube import tunnel
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from tests.builders import node_manifest, pod_manifest

ACCOUNT = "system:serviceaccount:kube-system:podyard"
RBAC = "rbac.authorization.k8s.io"


def impersonating(plane, path, token, **fields):
    config = yaml.safe_load(plane.write_kubeconfig(path, token).read_text())
    config["users"][0]["user"] |= fields
    path.write_text(yaml.safe_dump(config))
    return path


def test_an_administrator_who_acts_as_nobody_is_refused(control_plane, kube, tmp_path):
    who = {"as": "nobody", "as-uid": "7", "as-groups": ["lab"], "as-user-extra": {"a/b": ["c"]}}
    file = impersonating(control_plane, tmp_path / "config", control_plane.token, **who)

    async def try_each_path():
        async with Api(file) as api:
            review = await api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
            with pytest.raises(ApiError, match='"nobody" cannot watch'):
                await api.call("GET", "/api/v1/pods", query={"watch": 1})
            with pytest.raises(ApiError, match="HTTP 403"):
                async with tunnel.to_pod(api, "default", "any", 80):
                    pass
            return yaml.safe_load(review)["status"]["userInfo"]

    assert asyncio.run(try_each_path()) == {
        "username": "nobody",
        "uid": "7",
        "groups": ["lab", "system:authenticated"],
        "extra": {"a/b": ["c"]},
    }


def test_a_user_who_may_only_impersonate_can_run_the_daemon(control_plane, kube, podyard):
    named = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "act-as-podyard"}}
    rule = {"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["impersonate"]}
    kube.create(named | {"kind": "ClusterRole", "rules": [rule]})
    kube.create(
        named
        | {"kind": "ClusterRoleBinding", "subjects": [{"kind": "User", "name": "user-4"}]}
        | {"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "act-as-podyard"}}
    )
    token = control_plane.tokens["user-4"]
    impersonating(control_plane, podyard.kubeconfig, token, **{"as": ACCOUNT})
    podyard.run().wait_scheduling()
    kube.create_many([node_manifest("a"), pod_manifest("p")])
    assert kube.wait_all_bound() == {"p": "a"}
