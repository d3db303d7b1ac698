"""What many scenarios create, look at and wait for, on a real API server or the fake one."""

from tests.builders import pod_manifest
from tests.cluster.kube import PODS
from tests.pure.yard import member_of
from tests.waiting import wait_for

HIGH = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "high"},
    "value": 100,
}


def urgent(name, cpu, **fields):
    return pod_manifest(name, cpu, priorityClassName="high", **fields)


def gang(name, size, minimum=None, cpu="1", **fields):
    metadata = member_of(name, minimum or size)
    return [pod_manifest(f"{name}-{i}", cpu, metadata=metadata, **fields) for i in range(size)]


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


def bound_pods(kube):
    return {name for name, node in kube.placements().items() if node}


def terminating(kube):
    return names(pod for pod in kube.list(PODS) if "deletionTimestamp" in pod["metadata"])


def nomination(kube, name):
    return kube.pod(name)["status"].get("nominatedNodeName")


def wait_told(kube, name, words, namespace="default"):
    """Return the pod's PodScheduled condition, once its message holds the words."""

    def told():
        condition = kube.condition(name, namespace) or {}
        return words in condition.get("message", "") and condition

    return wait_for(told, f"{name} to say {words!r}")


def wait_reason(kube, name, words):
    return wait_told(kube, name, words)["reason"]


def wait_event(kube, name, reason):
    """Return the message of the pod's first event with this reason."""
    return wait_for(lambda: kube.events(name, reason=reason), f"{reason} on {name}")[0]["message"]
