"""Runs `podyard simulate` inside the test's own process, and builds manifests to give it."""

import json

from click.testing import CliRunner

from podyard.cli.simulate import simulate
from tests.builders import pod_manifest

_VERSIONS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    "PriorityClass": "scheduling.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "StorageClass": "storage.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
}


def run(*arguments, given=None):
    """Run the command, and raise its errors.

    `given` is standard input: text, bytes or manifests.
    """
    text = json.dumps(given) if isinstance(given, list) else given
    arguments = [*map(str, arguments), *(["-"] if given is not None else [])]
    return CliRunner().invoke(
        simulate, arguments, text, catch_exceptions=False, standalone_mode=False
    )


def report(*arguments, given=None):
    return json.loads(run("-o", "json", *arguments, given=given).stdout)


def placements(*arguments, given=None):
    return {pod["name"]: pod["node"] for pod in report(*arguments, given=given)["pods"]}


def thing(kind, name, metadata=None, **fields):
    metadata = {"name": name, **(metadata or {})}
    return {"apiVersion": _VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata, **fields}


def workload(kind, name, cpu="1", pod=None, **spec):
    """Return a workload. `pod` holds fields of the pods' spec, and other keywords are its own."""
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_manifest(cpu=cpu)["spec"]}
    template["spec"] |= pod or {}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": {"app": name}}
    return thing(kind, name, spec={"template": template, **spec})
