"""An evicted Job is requeued, with the real Job controller."""

import threading
from contextlib import closing

import pytest

from podyard.model.requeue import REQUEUED, TRACKING
from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.scratch import scratch_folder
from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import PODS, Kube
from tests.cluster.launcher import Launcher, grant_shipped_roles
from tests.cluster.proxy import Fault, Proxy
from tests.cluster.steps import HIGH, urgent, wait_told
from tests.pure.yard import member_of
from tests.simulating import workload
from tests.waiting import wait_for

SIZE = 4


@pytest.fixture
def site():
    with (
        ControlPlane(controllers=["job"]) as plane,
        closing(Kube(plane)) as kube,
        Proxy(plane) as proxy,
        scratch_folder() as folder,
    ):
        kubeconfig = folder / "kubeconfig"
        plane.write_kubeconfig(kubeconfig, token=grant_shipped_roles(plane), server=proxy.url)
        with closing(Launcher(folder, kubeconfig)) as podyard:
            yield kube, proxy, podyard
            podyard.print_logs()


def test_an_evicted_gang_uses_no_retry_even_across_a_crash_and_its_owners_suspend(site):
    kube, proxy, podyard = site
    job = workload("Job", "train", parallelism=SIZE, completions=SIZE, backoffLimit=0)
    job["spec"]["completionMode"] = "Indexed"
    job["spec"]["template"]["metadata"] = member_of("train", SIZE)
    kube.create_many([HIGH, node_manifest(cpu=str(SIZE)), job])
    daemon = podyard.run()

    def members(leaving):
        pods = kube.list(PODS, labelSelector="job-name=train")
        return [pod for pod in pods if ("deletionTimestamp" in pod["metadata"]) == leaving]

    def wait_running():
        wait_for(
            lambda: sum("nodeName" in pod["spec"] for pod in members(False)) == SIZE, "a start"
        )

    def end_victims():
        wait_for(lambda: len(members(True)) == SIZE, "the whole gang's eviction")
        for pod in members(True):  # as a kubelet does
            kube.set_phase(pod["metadata"]["name"], "Failed")
            kube.delete(pod)

    def told():
        return [event["message"] for event in kube.events("train", reason="Requeued")]

    wait_running()
    first = kube.create(urgent("first", "1"))
    end_victims()
    kube.wait_bound("first")
    assert told() == [
        "Preempted by Pod first, which has the higher priority 100."
        " 4 pods will wait in line again, and no retry is used."
    ]
    kube.delete(first)
    wait_running()

    # The daemon dies with one member's write still out, and the owner suspends and resumes.
    last = members(False)[-1]["metadata"]["name"]
    hung = Fault(gate=threading.Event())
    proxy.choose = lambda call: (
        hung if call.path.endswith(f"{last}/status") and not call.query else None
    )
    second = kube.create(urgent("second", "1"))

    def untracked():
        return [
            pod for pod in members(False) if TRACKING not in pod["metadata"].get("finalizers", ())
        ]

    wait_for(lambda: len(untracked()) == SIZE - 1, "all but one to be marked")
    assert all(REQUEUED in pod["metadata"]["annotations"] for pod in untracked())
    daemon.kill()
    kube.delete(second)
    proxy.choose = lambda call: None
    podyard.run()
    wait_for(lambda: len(members(True)) == SIZE, "the next leader to finish the eviction")
    kube.patch(job, {"spec": {"suspend": True}})
    wait_for(lambda: kube.events("train", reason="Suspended"), "the owner's suspend")
    for pod in members(True):
        kube.delete(pod)
    assert kube.get(job)["spec"]["suspend"]
    kube.patch(job, {"spec": {"suspend": False}})
    wait_running()
    for pod in members(False):
        kube.set_phase(pod["metadata"]["name"], "Succeeded")
    wait_for(lambda: "completionTime" in kube.get(job)["status"], "the Job to complete")
    assert "failed" not in kube.get(job)["status"]
    assert len(told()) == 2


def test_a_moved_job_uses_no_retry_and_gets_its_place_across_a_crash(site, tmp_path):
    kube, _, podyard = site
    job = workload("Job", "small", backoffLimit=0, podReplacementPolicy="Failed")
    job["metadata"]["annotations"] = {"podyard/movable": "true"}
    kube.create_many([node_manifest("a"), job])
    settings = {"defragmentation": {"after": "0s"}, "stateDir": tmp_path}
    daemon = podyard.run(**settings)

    def pods_on(node):
        pods = kube.list(PODS, labelSelector="job-name=small")
        return [pod for pod in pods if pod["spec"].get("nodeName") == node]

    (old,) = wait_for(lambda: pods_on("a"), "the Job to start")
    name = old["metadata"]["name"]
    kube.create_many([node_manifest("b"), pod_manifest("fixed", "3", nodeName="b")])
    kube.create(pod_manifest("big", "4"))
    (event,) = wait_for(lambda: kube.events(name, reason="Moved"), "the move")
    assert event["message"].endswith("Room is kept on b.")
    assert daemon.metric("podyard_moved_pods_total") == 1
    wait_told(kube, "big", "Waiting for moved pods to leave node a.")

    # The replacement does not exist yet, and the rival would fit in its place.
    daemon.kill()
    kube.create(pod_manifest("rival"))
    podyard.run(**settings)
    wait_told(kube, "rival", "Insufficient cpu")
    kube.set_phase(name, "Failed")
    kube.delete(old)
    assert kube.wait_bound("big") == "a"
    (new,) = wait_for(lambda: pods_on("b"), "the replacement to take its place")
    kube.set_phase(new["metadata"]["name"], "Succeeded")
    wait_for(lambda: "completionTime" in kube.get(job)["status"], "the Job to complete")
    assert "failed" not in kube.get(job)["status"]
    assert [each["message"] for each in kube.events("small", reason="Requeued")] == [
        "Moved to make room for Pod big."
        " 1 pod will start again on another node, and no retry is used."
    ]
