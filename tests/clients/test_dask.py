import pytest
import yaml

from tests.clients import environments
from tests.clients.lab import PATIENCE, marks
from tests.cluster.helm import helm
from tests.cluster.launcher import command
from tests.waiting import wait_for


@pytest.fixture(scope="module")
def operator(site, tmp_path_factory):
    """The operator, with the CRDs and roles of its own chart. It runs beside the cluster."""
    folder = tmp_path_factory.mktemp("dask")
    [chart] = environments.folder("dask").rglob("helm/dask-kubernetes-operator")
    account = {"serviceAccount": {"create": False, "name": "dask"}}
    words = ("template", "dask", chart, "--namespace=lab", "--include-crds")
    for manifest in yaml.safe_load_all(helm(folder, *words, values=account)):
        if manifest and manifest["kind"] != "Deployment":
            site.kube.create(manifest)
    module = "dask_kubernetes.operator.controller"
    words = ("kopf", "run", "--standalone", "--all-namespaces", f"--module={module}")
    with site.client("dask", "dask", folder, *words) as process:
        yield process


def recipe(name):
    text = (environments.RECIPES / "dask/job.yaml").read_text()
    job = yaml.safe_load(text.replace("squares", name))
    for part in (job["spec"]["job"], job["spec"]["cluster"]["spec"]["worker"]):  # there is no DNS
        address = {"name": "DASK_SCHEDULER_ADDRESS", "value": "tcp://127.0.0.1:8786"}
        part["spec"]["containers"][0]["env"] = [address]
    job["metadata"]["namespace"] = "lab"
    return job


def test_cancelling_deletes_the_job_and_its_cluster(lab, operator):
    with lab.busy():
        job = lab.kube.create(recipe("unwanted"))
        operator.wait_until(lambda: len(lab.pods()) == 4, PATIENCE)
        done = command("cancel", "job/unwanted", "-n", "lab", "--kubeconfig", lab.plane.kubeconfig)
        assert done.returncode == 0, done.stderr
        assert lab.kube.get(job) is None
        wait_for(lambda: not lab.pods(), "the pods to go", PATIENCE)
    lab.wait_jobs("unwanted", "cancelled")


def test_a_job_and_its_cluster_are_one_gang_with_a_known_end(lab, operator):
    job = recipe("squares")
    with lab.busy(free_millicores=500):
        lab.kube.create(job)
        operator.wait_until(lambda: len(lab.pods()) == 4, PATIENCE)
        lab.wait_reserved("squares")
        [waiting] = lab.jobs()
        assert waiting["pods"]["waiting"] == 4
        assert marks(waiting) == ("pipelines", "system:serviceaccount:lab:dask", "1h")
    [running] = lab.wait_jobs("squares", "running")
    assert running["expectedEnd"]

    wait_for(lambda: lab.kube.get(job)["status"].get("endTime"), "the DaskJob to end", PATIENCE)
    assert lab.kube.get(job)["status"]["jobStatus"] == "Successful"
    [output] = lab.logs("dask.org/component=job-runner")
    assert f"sum {sum(n * n for n in range(100))}" in output
    assert [job["state"] for job in lab.wait_jobs("squares", "ended")] == ["succeeded"]
