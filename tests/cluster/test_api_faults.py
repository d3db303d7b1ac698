"""A real API server that restarts, and takes other credentials afterwards."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from tests.builders import node_manifest, pod_manifest
from tests.cluster.proxy import Fault
from tests.job_steps import gpu_nodes, job_manifest, pod_of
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


def test_a_starting_server_refuses_for_good_only_what_the_roles_refuse(podyard, control_plane):
    served, restarted, lasting = threading.Event(), threading.Event(), []

    async def keep_asking(api):
        while not restarted.is_set():
            try:
                await api.call("GET", "/apis/batch/v1/jobs")
                served.set()
            except ApiError as error:
                lasting.extend([] if error.transient else [error])
            await asyncio.sleep(0.02)

    async def ask():
        async with Api(podyard.kubeconfig) as api:
            await asyncio.gather(*(keep_asking(api) for _ in range(12)))
            await api.call("GET", "/api/v1/namespaces/default/secrets")

    with ThreadPoolExecutor() as threads:
        asking = threads.submit(asyncio.run, ask())
        try:
            assert served.wait(30)
            control_plane.stop_api()
            control_plane.start_api()
        finally:
            restarted.set()
    assert lasting == []
    assert (asking.exception().status, asking.exception().denied["resource"]) == (403, "secrets")


def test_a_hold_outlasts_the_denials_of_a_starting_server(kube, podyard, proxy):
    gpu_nodes(kube, 1)
    daemon = podyard.run().wait_scheduling()
    words = 'jobs.batch is forbidden: User "u" cannot list resource "jobs" in API group "batch"'
    proxy.choose = lambda call: "/jobs" in call.path and Fault(403, message=words)
    proxy.expire_watches()
    wait_for(lambda: daemon.logged("watch interrupted") or "out of reach" in daemon.output, "it")

    def look_ups():
        return sum(call.path.endswith("/jobs/held") for call in proxy.calls)

    kube.create(pod_of(kube.create(job_manifest("held", 1, hold="yes")), 0))
    wait_for(lambda: look_ups() > 1 or kube.node_of("held-0"), "the Job to be looked for again")
    assert kube.node_of("held-0") is None
    proxy.choose = lambda call: None
    wait_for(lambda: (kube.condition("held-0") or {}).get("reason") == "Held", "the hold")
