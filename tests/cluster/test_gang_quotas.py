"""Gangs that compete for a ResourceQuota, with the real Job and quota controllers."""

from contextlib import closing

import pytest

from podyard.model.gang import GAVE_WAY
from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.scratch import scratch_folder
from tests.builders import node_manifest
from tests.cluster.kube import PODS, Kube
from tests.cluster.launcher import Launcher, grant_shipped_roles
from tests.cluster.steps import bound_pods
from tests.simulating import thing, workload
from tests.waiting import wait_for


@pytest.fixture
def site():
    with (
        ControlPlane(controllers=["job", "resourcequota"]) as plane,
        closing(Kube(plane)) as kube,
        scratch_folder() as folder,
    ):
        plane.write_kubeconfig(folder / "kubeconfig", token=grant_shipped_roles(plane))
        with closing(Launcher(folder, folder / "kubeconfig")) as podyard:
            yield kube, podyard
            podyard.print_logs()


def test_of_two_jobs_that_are_deadlocked_on_a_quota_one_runs_and_then_the_other(site):
    def running(name):
        return [pod for pod in bound_pods(kube) if pod.startswith(name)]

    kube, podyard = site
    kube.create(node_manifest(cpu="16"))
    quota, jobs = kube.create(thing("ResourceQuota", "quota", {"namespace": "default"})), {}
    for name, cpus in (("old", "2"), ("young", "4")):
        kube.patch(quota, {"spec": {"hard": {"cpu": cpus}}})
        wait_for(lambda c=cpus: kube.get(quota)["status"].get("hard") == {"cpu": c}, "the quota")
        job = workload("Job", name, parallelism=3, completions=3, backoffLimit=0)
        job["metadata"] |= {"namespace": "default", "annotations": {"podyard/gang": "true"}}
        jobs[name] = kube.create(job)
        wait_for(lambda c=cpus: len(kube.list(PODS)) == int(c), "the quota to be spent")
    podyard.run(gang={"completeWithin": "1s"})

    wait_for(lambda: len(running("old")) == 3, "the older Job")
    wait_for(lambda: not kube.get(jobs["young"])["spec"]["suspend"], "the younger to be resumed")
    assert GAVE_WAY not in kube.get(jobs["young"])["metadata"]["annotations"]
    assert not running("young")
    for name in running("old"):
        kube.set_phase(name, "Succeeded")
    wait_for(lambda: len(running("young")) == 3, "the younger Job", 70)
    assert not kube.get(jobs["young"])["status"].get("failed")
