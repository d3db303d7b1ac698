"""A large cluster as people see it: many groups' Jobs of three pods, of which a fifth wait."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks import crowd
from benchmarks.cluster import Cluster, restored, snapshot
from benchmarks.workloads import Workload, node_name, pod
from podyard.kube.api import MERGE_PATCH
from podyard.sandbox.cluster import Manifest, create_all
from podyard.sandbox.nodes import node
from podyard.text import timestamp

GPU, RACK = "nvidia.com/gpu", "cloud.provider.com/topology-rack"
JOBS_PER_NODE, PODS_PER_JOB, GROUPS, USERS = 10, 3, 100, 500
MEMBER = "user-1"  # of the control plane's users; may see the first group only

_NODES_PER_RACK = 40
# How many of each ten jobs are of a kind, what each of its pods asks, and whether they run.
_KINDS = (
    (2, {"cpu": "2", "memory": "8Gi", GPU: "1"}, True),
    (6, {"cpu": "1", "memory": "2Gi"}, True),
    (2, {"cpu": "8", "memory": "32Gi", GPU: "8"}, False),
)


def names(job: int) -> tuple[str, str, str]:
    """A job's namespace, name and user."""
    return f"lab-{job % GROUPS:03}", f"study-{job:07}", f"person-{job % USERS:03}"


@asynccontextmanager
async def campus(nodes: int) -> AsyncIterator[Cluster]:
    machines = [
        node(node_name(n), n, {"cpu": "64", "memory": "512Gi", GPU: "8"}) for n in range(nodes)
    ]
    for number, each in enumerate(machines):
        each["metadata"]["labels"] = {RACK: f"rack-{number // _NODES_PER_RACK}"}
        each["spec"] = {}  # with no taint for its GPUs
    async with (
        snapshot(Workload(machines, [])) as saved,
        restored(saved, crowd.API_FLAG) as cluster,
    ):
        groups = [{"name": names(number)[0]} for number in range(GROUPS)]
        spaces = [{"apiVersion": "v1", "kind": "Namespace", "metadata": each} for each in groups]
        await create_all(cluster.api, spaces)
        await _let_member_in(cluster)
        copies, first = [], 0
        for tenths, requests, runs in _KINDS:
            jobs = range(first, first + tenths * nodes)
            copies += await _copies(cluster, jobs, requests, nodes if runs else 0)
            first = jobs.stop
        await crowd.write(cluster, copies)
        yield cluster


async def _copies(
    cluster: Cluster, jobs: range, requests: dict[str, str], nodes: int
) -> list[crowd.Copies]:
    """Create the first Job and its first pod, which the first copies then overwrite."""
    api, (namespace, name, user) = cluster.api, names(jobs[0])
    model = pod(f"{name}-0", requests, restartPolicy="Never", activeDeadlineSeconds=4 * 3600)
    model["spec"]["containers"][0]["resources"]["limits"] = requests
    spec = {"parallelism": PODS_PER_JOB, "template": {"spec": dict(model["spec"])}}
    metadata = {"name": name, "annotations": {"podyard/user": user}}
    path = f"/apis/batch/v1/namespaces/{namespace}/jobs"
    await api.call("POST", path, {"metadata": metadata, "spec": spec})
    job_uid = (await api.get(f"{path}/{name}"))["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job_uid}
    model["metadata"] |= {"namespace": namespace, "ownerReferences": [owner | {"controller": True}]}
    model["spec"] |= {"nodeName": node_name(0)} if nodes else {}
    await create_all(api, [model])
    path = f"/api/v1/namespaces/{namespace}/pods/{name}-0"
    if nodes:
        status = {"status": {"phase": "Running", "startTime": timestamp()}}
        await api.call("PATCH", f"{path}/status", status, content_type=MERGE_PATCH)
    pod_uid = (await api.get(path))["metadata"]["uid"]

    old = (namespace, name, user, job_uid)
    new = [(*names(job), str(uuid.uuid4())) for job in jobs]
    pods = [
        (f"{marks[1]}-{rank}", *marks, str(uuid.uuid4()), node_name(number % (nodes or 1)))
        for job, marks in zip(jobs, new, strict=True)
        for rank, number in enumerate(range(job * PODS_PER_JOB, (job + 1) * PODS_PER_JOB))
    ]
    of_pod = (f"{name}-0", *old, pod_uid, node_name(0))
    return [
        crowd.Copies(f"/registry/jobs/{namespace}/{name}", old, new),
        crowd.Copies(f"/registry/pods/{namespace}/{name}-0", of_pod, pods),
    ]


async def _let_member_in(cluster: Cluster) -> None:
    group = "rbac.authorization.k8s.io"
    path, metadata = f"/apis/{group}/v1/namespaces/{names(0)[0]}", {"name": "member"}
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    await cluster.api.call("POST", f"{path}/roles", {"metadata": metadata, "rules": [rule]})
    binding: Manifest = {
        "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": "Role", **metadata},
        "subjects": [{"apiGroup": group, "kind": "User", "name": MEMBER}],
    }
    await cluster.api.call("POST", f"{path}/rolebindings", binding)
