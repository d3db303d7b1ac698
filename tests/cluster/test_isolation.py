"""One namespace's stuck binds, or one stuck pod, with real admission and a real etcd."""

import asyncio
import json
from contextlib import suppress

import pytest

from podyard.kube import pods
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from tests.builders import container, node_manifest, pod_manifest
from tests.cluster import hostile
from tests.cluster.hostile import HANGING, UNWRITABLE
from tests.cluster.kube import Refused, pod_path
from tests.cluster.launcher import QUICK_LEASE
from tests.cluster.rig import LEASE
from tests.waiting import wait_for


def whole_node(name):
    return pod_manifest(name, "400", nodeSelector={"kubernetes.io/hostname": "b"})


def test_stuck_namespaces_stop_no_other_before_or_after_a_crash(kube, podyard):
    roomy = {"pods": "1000"}
    kube.create_many(node_manifest(name, "400", allocatable=roomy) for name in "ab")
    with hostile.namespaces(kube):
        hostile._wait_refused(kube, UNWRITABLE)
        kube.create_many(
            pod_manifest(f"{namespace}-{n}", "1", metadata={"namespace": namespace})
            for namespace, count in ((HANGING, 40), (UNWRITABLE, 100))
            for n in range(count)
        )
        first = podyard.run(lease=QUICK_LEASE).wait_scheduling()
        wait_for(lambda: first.metric("podyard_throttled_namespaces") == 2, "the throttles")
        kube.create(whole_node("before"))
        kube.wait_bound("before")
        wait_for(lambda: kube.events("before", reason="Scheduled"), "its event")
        kube.delete(pod_path("before"))

        stuck = first.wait_logged("cannot reset a pod")[0]["pod"]
        assert "cannot be reset" in str(first.request(f"/v1/pods/{stuck}/explain")[1]["facts"])
        wait_for(lambda: "CannotReset" in str(first.request("/v1/notices")[1]), "a notice")

        def record():
            marks = kube.get(LEASE)["metadata"]["annotations"]
            return json.loads(marks.get("podyard/stuck-binds", "{}")).get("namespaces")

        assert wait_for(record, "the Lease to say where they are stuck") == {UNWRITABLE: ["a"]}
        first.kill()
        kube.delete(f"/api/v1/namespaces/{HANGING}/pods")
        kube.create(whole_node("after"))
        podyard.run(lease=QUICK_LEASE)
        kube.wait_bound("after")


def test_a_pod_at_the_size_limit_of_etcd_holds_nothing_back_after_a_crash(kube, podyard):
    def create(padding):
        containers = [container(requests={"cpu": "4"}, args=["x" * 1_500_000])]
        notes = {"annotations": {"padding": "x" * padding}}
        return kube.create(pod_manifest("vast", metadata=notes, containers=containers))

    def deleted():
        with suppress(Refused):  # the API server may first try with the larger copy in its cache
            return kube.delete(pod_path("vast"))

    def remove():
        kube.patch(pod_path("vast"), {"metadata": {"annotations": None}})
        wait_for(deleted, "the pod to go")

    fits, too_much = 70_000, 74_000
    while too_much - fits > 8:
        try:
            create(padding := (fits + too_much) // 2)
        except Refused:
            too_much = padding
        else:
            remove()
            fits = padding
    create(fits - 4)
    try:
        kube.create(node_manifest("a"))
        kube.create(node_manifest("b"))
        kube.create(pod_manifest("next", "4"))
        daemon = podyard.run(lease={"enabled": False})  # so it starts as after a crash
        kube.wait_bound("next")
        assert "too large" in daemon.wait_logged("cannot reset a pod")[0]["why"]
        assert not kube.node_of("vast")
    finally:
        remove()


def test_a_restored_lease_is_no_obstacle_and_ready_means_served(kube, podyard):
    marks = {"podyard/released-clean": "9000000000"}
    metadata = {"name": "podyard", "namespace": "kube-system", "annotations": marks}
    kube.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata})
    kube.create_many([node_manifest(), pod_manifest()])
    daemon = podyard.run()
    daemon.wait_logged("listening")
    wait_for(lambda: daemon.request("/readyz")[0] == 200, "it to be ready")
    assert daemon.request("/v1/check", {"cores": 1})[0] == 200
    kube.wait_bound("pod")
    assert daemon.stop() == 0
    assert int(kube.get(LEASE)["metadata"]["annotations"]["podyard/released-clean"]) < 9000000000


def test_a_lease_deleted_after_a_crash_is_not_taken_for_a_first_start(kube, podyard, redis_server):
    shared = {"redis": redis_server.url, "lease": QUICK_LEASE, "threadiness": 0}
    first = podyard.run(**shared)
    assert first.wait_logged("leading")[0]["clean_handover"]
    wait_for(lambda: redis_server.client().exists("podyard:podyard:settings"), "its settings")
    first.kill()
    kube.delete(LEASE)
    assert not podyard.run(**shared).wait_logged("leading")[0]["clean_handover"]


def test_a_patch_for_an_earlier_pod_of_the_same_name_is_outdated(kube, control_plane):
    async def annotate():
        async with Api(control_plane.kubeconfig) as api:
            earlier = pods.Target("default", "pod", "earlier", 1)
            await pods.annotate(api, earlier, {"a": "b"}, any_version=True)

    kube.create(pod_manifest())
    with pytest.raises(ApiError) as refusal:
        asyncio.run(annotate())
    assert refusal.value.outdated
