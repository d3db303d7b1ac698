"""A small institute on a busy day, for the console's tests and for its picture in the README."""

import time

from podyard.model.maintenance import MAINTENANCE, spell
from podyard.text import timestamp
from tests.builders import node_manifest
from tests.cluster.outcomes import main_container
from tests.job_steps import GPU, job_manifest, pod_of, wait_job
from tests.waiting import wait_for

MARKUP = "<img src=x onerror=alert(1)>"
SETTINGS = {
    "shares": {
        "science": {"guarantee": {GPU: 48}},
        "vision": {"parent": "science", "guarantee": {GPU: 32}},
        "nlp": {"parent": "science", "guarantee": {GPU: 16}},
        "genomics": {"weight": 2},
        "students": {"caps": {GPU: 4}},
    },
    "backfill": {"reserveAfter": "0s"},
    "fairness": {"minRunTime": "24h"},
}
# The namespace, name, user and nodes; each pod's GPUs and CPUs; minutes run so far, and the limit.
RUNNING = [
    ("vision", "segment", "ada", ["gpu-1", "gpu-2"], 8, 32, 20, 85),
    ("nlp", "sweep", "noor", ["gpu-3"] * 4, 1, 4, 12, 60),
    ("nlp", "distil", "noor", ["gpu-4"], 4, 16, 45, 75),
    ("nlp", "finetune", "ines", ["gpu-5", "gpu-6"], 6, 24, 25, 180),
    ("students", "homework", "sam", ["gpu-5"], 2, 8, 8, 50),
    ("students", "thesis", "kim", ["gpu-6"], 2, 8, 30, 130),
    ("genomics", "basecall", "gil", ["gpu-7"], 3, 64, 15, 100),
    ("genomics", "fold", "gil", ["gpu-8"], 4, 16, 20, 110),
    ("genomics", "align", "gil", ["cpu-1", "cpu-1", "cpu-2"], 0, 16, 5, 120),
]


def submit(kube, namespace, name, user, pods, gpus, cpus=4, minutes=60, nodes=(), **marks):
    manifest = job_manifest(name, pods, namespace, minutes * 60, gpus, user=user, **marks)
    requests = manifest["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]
    requests |= {"cpu": str(cpus), "memory": f"{6 * cpus}Gi"}
    job = kube.create(manifest)
    for rank in range(pods):
        pod = pod_of(job, rank)
        kube.create(pod | {"spec": pod["spec"] | {"nodeName": nodes[rank]}} if nodes else pod)
    return job


def add_nodes(kube):
    start = (time.time() + 115 * 60) // 600 * 600
    for number in range(12):
        name, gpus = (f"gpu-{number + 1}", "8") if number < 8 else (f"cpu-{number - 7}", "0")
        labels = {"cloud.provider.com/topology-rack": f"rack-{number // 4 + 1}"}
        node = node_manifest(name, "64", allocatable={GPU: gpus, "memory": "512Gi"}, labels=labels)
        if name in ("gpu-7", "gpu-8"):
            node["metadata"]["annotations"] = {MAINTENANCE: spell([(start, start + 3000)])}
        if name == "cpu-4":
            node["status"]["conditions"][0]["status"] = "False"
        kube.create(node)


def fill(kube, daemon):
    """A gang has a reservation, a short job fills in before it, and one job has failed."""
    for name in ("vision", "nlp", "genomics", "students"):
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    add_nodes(kube)
    for namespace, name, user, nodes, gpus, cpus, ran, limit in RUNNING:
        submit(kube, namespace, name, user, len(nodes), gpus, cpus, limit, nodes)
        for rank in range(len(nodes)):
            started = timestamp(time.time() - 60 * ran)
            kube.set_phase(f"{name}-{rank}", "Running", namespace, startTime=started)
    failing = submit(kube, "nlp", "tokenise", MARKUP, 1, 0, nodes=["cpu-3"])
    wait_job(daemon, "tokenise", "nlp", state="running")
    end = main_container({"terminated": {"exitCode": 3, "message": MARKUP}})
    kube.set_phase("tokenise-0", "Failed", "nlp", containerStatuses=end)
    kube.patch(failing, {"status": _failed()}, "status")
    submit(kube, "vision", "pretrain", "ada", 4, 8, 32, 90, gang="true")
    wait_job(daemon, "pretrain", "vision", reason="Unschedulable")
    _wait_reserved(daemon)
    submit(kube, "vision", "evaluate", "bo", 1, 4, 16, 50)
    submit(kube, "students", "project", "sam", 2, 2, 8, 120)
    submit(kube, "nlp", "ablation", "ines", 2, 4, 16, 240, hold="true")
    wait_job(daemon, "evaluate", "vision", state="running")
    wait_job(daemon, "tokenise", "nlp", state="failed")


def _wait_reserved(daemon):
    wait_for(lambda: daemon.metric("podyard_reserved_nodes"), "the reservation")
    time.sleep(1)  # so that the next job is younger: creation times are in whole seconds


def _failed():
    now, why = timestamp(), {"status": "True", "reason": "BackoffLimitExceeded"}
    conditions = [
        {"type": kind, "lastTransitionTime": now, **why} for kind in ("FailureTarget", "Failed")
    ]
    return {"startTime": now, "failed": 1, "conditions": conditions}
