"""The parts that only read a cluster go by its clock and its devices, as the scheduler does."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from podyard.daemon.planner_server import Planner
from podyard.kube.api import Api
from podyard.model.planning import SET_LABEL
from podyard.settings.schema import Settings
from podyard.text import timestamp
from podyard.workers.tasks.delegate.capacity import RemoteCapacity
from tests.builders import node_manifest, pod_manifest
from tests.device_builders import claim, device_class, pod_with, resource_slice

WINDOWS = pytest.mark.parametrize(("ends_in", "fits"), [(3600, False), (-60, True)])


@pytest.fixture
def with_api(kernel, proxy):
    def run(work):
        answers = []

        async def main():
            async with Api.of(Settings(kubeconfig=proxy.kubeconfig)) as api:
                answers.append(await work(api))

        process = kernel.start_process(lambda: asyncio.run(main()))
        process.wait(60)
        assert answers, process.stderr.getvalue()
        return answers[0]

    return run


async def plan(api):
    planner = Planner(Settings(), api)
    watches = asyncio.gather(*(each.run() for each in planner.informers.values()))
    for informer in planner.informers.values():
        await informer.synced.wait()
    asked = SimpleNamespace(namespace="default", podSet="s", scheduledPod="p", eligibleNodes=["a"])
    reply = await planner.build(asked, None)
    watches.cancel()
    await asyncio.gather(watches, return_exceptions=True)
    return dict(reply.assignments)


def serviced_node(ends_in):
    node = node_manifest("a")
    window = f"{timestamp(time.time() - 3600)}/{timestamp(time.time() + ends_in)}"
    node["metadata"]["annotations"] = {"podyard/maintenance": window}
    return node


@WINDOWS
def test_the_planner_keeps_off_a_node_until_its_maintenance_ends(kube, with_api, ends_in, fits):
    kube.create_many([serviced_node(ends_in), pod_manifest("p", labels={SET_LABEL: "s"})])
    assert with_api(plan) == ({"p": "a"} if fits else {})


@WINDOWS
def test_a_cluster_in_maintenance_has_no_room_for_a_delegated_job(kube, with_api, ends_in, fits):
    kube.create(serviced_node(ends_in))
    template = {"spec": pod_manifest()["spec"] | {"restartPolicy": "Never"}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}}
    job["spec"] = {"template": template}
    assert with_api(lambda api: RemoteCapacity().admit(api, job)) is fits


@pytest.mark.parametrize(("devices", "assigned"), [(1, {"p": "a"}), (0, {})])
def test_the_planner_plans_a_pod_with_a_claim(kube, with_api, devices, assigned):
    pod = pod_with("p", "c")
    pod["metadata"]["labels"] = {SET_LABEL: "s"}
    for each in node_manifest("a"), device_class(), resource_slice("a", devices), claim("c"), pod:
        kube.create(each)
    assert with_api(plan) == assigned
