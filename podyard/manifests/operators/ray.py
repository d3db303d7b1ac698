"""Reads KubeRay's RayCluster, and the RayJob and RayService that each make one."""

from collections.abc import Iterator

from podyard.manifests.fields import Json, Partial, count, dig, flag, one_of, text
from podyard.manifests.operators.roles import (
    Environment,
    GangRequest,
    Operator,
    Role,
    with_container,
    with_spec,
)
from podyard.manifests.outlines import LABELS, RESOURCES, TEMPLATE

_WORKERS = Partial(
    dict.fromkeys(("replicas", "minReplicas", "maxReplicas", "numOfHosts"), count),
    groupName=text,
    suspend=flag,
    labels=LABELS,
    template=TEMPLATE,
)
_CLUSTER = Partial(
    suspend=flag,
    enableInTreeAutoscaling=flag,
    autoscalerOptions=Partial(resources=RESOURCES),
    headGroupSpec=Partial(labels=LABELS, template=TEMPLATE),
    workerGroupSpecs=[_WORKERS],
)
_JOB = Partial(
    suspend=flag,
    rayClusterSpec=_CLUSTER,
    clusterSelector=LABELS,
    submissionMode=one_of("K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"),
    submitterPodTemplate=TEMPLATE,
)
_SERVICE = Partial(suspend=flag, rayClusterConfig=_CLUSTER)

_AUTOSCALER_RESOURCES = {"limits": {"cpu": "500m", "memory": "512Mi"}}
_SUBMITTER = {
    "name": "ray-job-submitter",
    "resources": {
        "requests": {"cpu": "500m", "memory": "200Mi"},
        "limits": {"cpu": "1", "memory": "1Gi"},
    },
}


def _cluster_roles(body: Json, *field: str, sidecar: Json | None = None) -> Iterator[Role]:
    """Yield the head and the groups of workers. `field` leads to a nested cluster's spec."""
    cluster = dig(body, "spec", *field) or {}
    head, groups = cluster.get("headGroupSpec", {}), cluster.get("workerGroupSpecs", ())
    template = head.get("template", {})
    if autoscaled := cluster.get("enableInTreeAutoscaling"):
        resources = dig(cluster, "autoscalerOptions", "resources") or _AUTOSCALER_RESOURCES
        template = with_container(template, {"name": "autoscaler", "resources": resources})
    if sidecar:
        template = with_container(template, sidecar)

    # The autoscaler may take a group down to its minimum.
    least = [_workers(each | {"replicas": 0} if autoscaled else each) for each in groups]
    gang, labels = None, body["metadata"].get("labels", {})
    if (
        "ray.io/gang-scheduling-enabled" in labels
        or labels.get("ray.io/scheduler-name") == "volcano"
    ):
        gang = GangRequest(body["metadata"]["name"], 1 + sum(least))

    of_cluster = {"ray.io/cluster": _cluster_name(body)}
    yield Role(
        "-head",
        {"replicas": 1, "template": template},
        ("spec", *field, "headGroupSpec", "template", "spec"),
        of_cluster | {"ray.io/node-type": "head"},
        head.get("labels", {}) | {"ray.io/group": "headgroup"},
        gang=gang,
        at_once=1,
    )
    for index, group in enumerate(groups):
        name = group.get("groupName", "")
        yield Role(
            f"-{name}-worker",
            {"replicas": _workers(group), "template": group.get("template", {})},
            ("spec", *field, "workerGroupSpecs", index, "template", "spec"),
            of_cluster | {"ray.io/node-type": "worker", "ray.io/group": name},
            group.get("labels", {}),
            gang=gang,
            at_once=least[index],
        )


def _workers(group: Json) -> int:
    replicas: int = max(group.get("replicas", 0), group.get("minReplicas", 0))
    replicas = min(replicas, group.get("maxReplicas", replicas))
    return 0 if group.get("suspend") else replicas * (group.get("numOfHosts") or 1)


def _cluster_name(body: Json) -> str:
    status = dig(body, "status", "activeServiceStatus") or body.get("status")
    return str(dig(status, "rayClusterName") or body["metadata"]["name"])


def _job_roles(job: Json, _: Environment) -> Iterator[Role]:
    spec = job["spec"]
    mode = spec.get("submissionMode", "K8sJobMode")
    if not spec.get("clusterSelector"):
        sidecar = _SUBMITTER if mode == "SidecarMode" else None
        yield from _cluster_roles(job, "rayClusterSpec", sidecar=sidecar)
    template = spec.get("submitterPodTemplate") or {"spec": {"containers": [_SUBMITTER]}}
    yield Role(
        "",
        {
            "parallelism": int(mode == "K8sJobMode"),
            "template": with_spec(template, restartPolicy="Never"),
        },
        ("spec", "submitterPodTemplate", "spec"),
        {"batch.kubernetes.io/job-name": job["metadata"]["name"]},
        controller="Job",
        at_once=1,
    )


KINDS = {
    "RayCluster.ray.io": Operator(_CLUSTER, lambda body, _: _cluster_roles(body)),
    "RayJob.ray.io": Operator(_JOB, _job_roles, ("jobDeploymentStatus",), ("Complete", "Failed")),
    "RayService.ray.io": Operator(
        _SERVICE, lambda body, _: _cluster_roles(body, "rayClusterConfig")
    ),
}
