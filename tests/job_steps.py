"""Makes Jobs and their pods as their controllers would, for tests of what users see of jobs."""

from podyard.text import timestamp
from tests.builders import node_manifest, pod_manifest
from tests.cluster.outcomes import main_container
from tests.waiting import wait_for

GPU = "nvidia.com/gpu"


def gpu_nodes(kube, count):
    for number in range(1, count + 1):
        kube.create(node_manifest(f"gpu-{number}", "64", allocatable={GPU: "8"}))


def job_manifest(name, pods, namespace="default", limit=None, gpus=1, **marks):
    template = pod_manifest(
        requests={GPU: gpus}, restartPolicy="Never", activeDeadlineSeconds=limit
    )
    annotations = {f"podyard/{key}": value for key, value in marks.items()}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
        "spec": {
            "parallelism": pods,
            "completions": pods,
            "completionMode": "Indexed",
            "template": {"spec": template["spec"]},
        },
    }


def pod_of(job, rank, name=None):
    metadata = job["metadata"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "controller": True}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name or f"{metadata['name']}-{rank}",
            "namespace": metadata["namespace"],
            "labels": {"batch.kubernetes.io/job-completion-index": str(rank)},
            "ownerReferences": [owner | {key: metadata[key] for key in ("name", "uid")}],
        },
        "spec": job["spec"]["template"]["spec"],
    }


def submit(kube, name, pods, **options):
    job = kube.create(job_manifest(name, pods, **options))
    for rank in range(pods):
        kube.create(pod_of(job, rank))
    return job


def end_pod(kube, name, code=0):
    state = {"terminated": {"exitCode": code, "finishedAt": timestamp()}}
    kube.set_phase(name, "Failed" if code else "Succeeded", containerStatuses=main_container(state))


def end_job(kube, job, kind="Complete", reason=""):
    condition = {
        "type": kind,
        "status": "True",
        "reason": reason,
        "lastTransitionTime": timestamp(),
    }
    kube.patch(job, {"status": {"conditions": [condition]}}, "status")


def wait_job(daemon, name, namespace="default", **fields):
    """Wait until the job has these fields, and return it."""

    seen = []

    def found():
        job = daemon.request(f"/v1/jobs/{namespace}/{name}")[1]
        seen[:] = [job]
        return job if all(job.get(key) == value for key, value in fields.items()) else None

    try:
        return wait_for(found, f"job {name} to have {fields}")
    except AssertionError as error:
        error.add_note(f"It is {seen}")
        raise
