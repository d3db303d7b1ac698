"""A real API server that restarts, and takes other credentials afterwards."""

from tests.builders import node_manifest, pod_manifest
from tests.waiting import wait_for


def test_it_outlasts_an_api_restart_and_rotated_credentials(kube, podyard, control_plane):
    def token_of(account):
        manifest = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}
        kube.create(manifest)
        return kube.call("POST", kube.path(manifest) + "/token", {})["status"]["token"]

    kube.create(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "rotating"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": "system:serviceaccounts:default"}],
        }
    )
    kube.create(node_manifest())
    control_plane.write_kubeconfig(podyard.kubeconfig, token=token_of("old"))
    daemon = podyard.run().wait_scheduling().wait_workers(1)

    control_plane.write_kubeconfig(podyard.kubeconfig, token=token_of("new"))
    kube.delete("/api/v1/namespaces/default/serviceaccounts/old")
    control_plane.stop_api()
    wait_for(lambda: daemon.request("/readyz")[0] == 503, "/readyz to fail")
    assert daemon.request("/healthz")[0] == 200
    control_plane.start_api()
    kube.create(pod_manifest())
    assert kube.wait_bound("pod", timeout=60) == "node"
    assert daemon.metric("podyard_api_calls_total", code="401") > 0
