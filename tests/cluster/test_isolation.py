"""One stuck pod, with a real etcd."""

import asyncio
from contextlib import suppress

import pytest

from podyard.kube import pods
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from tests.builders import container, node_manifest, pod_manifest
from tests.cluster.kube import Refused, pod_path
from tests.waiting import wait_for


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


def test_a_patch_for_an_earlier_pod_of_the_same_name_is_outdated(kube, control_plane):
    async def annotate():
        async with Api(control_plane.kubeconfig) as api:
            earlier = pods.Target("default", "pod", "earlier", 1)
            await pods.annotate(api, earlier, {"a": "b"}, any_version=True)

    kube.create(pod_manifest())
    with pytest.raises(ApiError) as refusal:
        asyncio.run(annotate())
    assert refusal.value.outdated
