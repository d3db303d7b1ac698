"""As much of Kubernetes's Job controller and garbage collector as delegation depends on."""

import threading

from tests.cluster.kube import PODS

_JOBS = "/apis/batch/v1/jobs"


def control_jobs(objects, kube):
    """Run for ever. A pod that fails is always replaced."""
    changed = threading.Event()
    objects.on_change.add(lambda resource: resource.kind in ("Job", "Pod") and changed.set())
    while changed.wait():
        changed.clear()
        owned = {}
        for pod in kube.list(PODS, labelSelector="job-name"):
            owned.setdefault(pod["metadata"]["ownerReferences"][0]["uid"], []).append(pod)
        for job in kube.list(_JOBS):
            _reconcile(kube, job, owned.pop(job["metadata"]["uid"], []))
        for pods in owned.values():
            for orphan in pods:
                kube.delete(orphan)


def _reconcile(kube, job, pods):
    spec, phases = job["spec"], [pod["status"]["phase"] for pod in pods]
    ended = {phase.lower(): phases.count(phase) for phase in ("Succeeded", "Failed")}
    active = [
        pod
        for pod, phase in zip(pods, phases, strict=True)
        if phase.lower() not in ended and "deletionTimestamp" not in pod["metadata"]
    ]
    wanted = 0 if spec["suspend"] else spec["parallelism"] - ended["succeeded"]
    for pod in active[wanted:]:
        kube.delete(pod)
    for _ in range(wanted - len(active)):
        kube.create(_pod_of(job))
    conditions = [{"type": "Suspended", "status": str(spec["suspend"])}]
    kube.patch(job, {"status": {"active": wanted, "conditions": conditions, **ended}}, "status")


def _pod_of(job):
    name, template = job["metadata"]["name"], job["spec"]["template"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
    metadata = template["metadata"] | {
        "generateName": f"{name}-",
        "namespace": job["metadata"]["namespace"],
        "ownerReferences": [owner | {"controller": True}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
