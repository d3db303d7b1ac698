"""Reads Kubeflow Trainer's TrainJob, which makes a JobSet from the template in its runtime."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from podyard.manifests.fields import Json, Partial, checked, count, dig, flag, one_of, text
from podyard.manifests.operators import jobset
from podyard.manifests.operators.roles import Environment, GangRequest, Operator, Role
from podyard.manifests.outlines import LABELS, METADATA, POD_SPEC, RESOURCES, TEMPLATE, top_level

API_VERSION = "trainer.kubeflow.org/v1alpha1"
CLUSTER_RUNTIME, NAMESPACED_RUNTIME = "ClusterTrainingRuntime", "TrainingRuntime"

_RUNTIME_SPEC = Partial(
    mlPolicy=Partial(numNodes=count, mpi=Partial(runLauncherAsNode=flag)),
    podGroupPolicy=Partial(coscheduling=Partial(), volcano=Partial()),
    template={"metadata": METADATA, "spec": jobset.SPEC},
)
RUNTIME_OUTLINES = dict.fromkeys(
    (CLUSTER_RUNTIME, NAMESPACED_RUNTIME), top_level(spec=_RUNTIME_SPEC)
)
_TARGETS = {"targetJobs": [Partial(name=text)]}
_SPEC = Partial(
    suspend=flag,
    annotations=LABELS,
    runtimeRef=Partial(name=text, kind=one_of(CLUSTER_RUNTIME, NAMESPACED_RUNTIME)),
    trainer=Partial(numNodes=count, resourcesPerNode=RESOURCES),
    # Each release of Trainer has had its own field for changes to the runtime.
    podSpecOverrides=[POD_SPEC | _TARGETS],
    podTemplateOverrides=[TEMPLATE | _TARGETS],
    runtimePatches=[Partial(trainingRuntimeSpec=_RUNTIME_SPEC)],
)
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"  # the name of the container that trains, and of MPI's Job of workers
_MERGED_BY_NAME = ("replicatedJobs", "containers", "initContainers", "volumes")


def _roles(job: Json, environment: Environment) -> Iterator[Role]:
    runtime = _runtime_of(job, environment)
    for patch in _patches(job["spec"]):
        runtime = _merged(runtime, patch)
    given = dig(runtime, "template", "spec", "replicatedJobs") or ()
    entries = [_sized(entry, runtime.get("mlPolicy", {}), job["spec"]) for entry in given]
    annotations = dig(runtime, "template", "metadata", "annotations") or {}
    metadata = job["metadata"] | {"annotations": annotations | job["spec"].get("annotations", {})}
    body = {"metadata": metadata, "spec": {"replicatedJobs": entries}}
    roles = list(jobset.roles(body, environment))

    gang = None
    if runtime.get("podGroupPolicy"):
        if any(map(jobset.waits_for_completion, entries)):
            raise ValueError(
                "its gang would never fill, since the runtime has a podGroupPolicy and a Job that"
                " waits for another to complete"
            )
        gang = GangRequest(metadata["name"], sum(role.spec["parallelism"] for role in roles))
    ranks = {entry.get("name") for entry in entries if _is_trainer(entry)} | {_NODE}
    for role in roles:
        at_once = role.spec["parallelism"] if role.selector[jobset.JOB_NAME] in ranks else 0
        yield replace(role, steps=("spec", "runtimeRef"), gang=gang, at_once=at_once)


def _runtime_of(job: Json, environment: Environment) -> Json:
    """Return the spec of the runtime that a TrainJob names."""
    reference = job["spec"].get("runtimeRef", {})
    kind, name = reference.get("kind", CLUSTER_RUNTIME), reference.get("name", "")
    namespace = job["metadata"]["namespace"] if kind == NAMESPACED_RUNTIME else ""
    if (runtime := environment.policies.get((kind, namespace, name))) is None:
        raise ValueError(f"its {kind} {name[:253]} was not found; give that too")
    spec: Json = checked(runtime.get("spec", {}), _RUNTIME_SPEC, [], (kind, "spec"))
    return spec


def _patches(spec: Json) -> Iterator[Json]:
    """Yield the TrainJob's changes to its runtime, each as a patch of the runtime's spec."""
    overrides = [
        {"targetJobs": each.get("targetJobs", ()), "spec": _without_targets(each)}
        for each in spec.get("podSpecOverrides", ())
    ]
    for override in (*overrides, *spec.get("podTemplateOverrides", ())):
        job = {"template": {"spec": {"template": _without_targets(override)}}}
        jobs = [target | job for target in override.get("targetJobs", ())]
        yield {"template": {"spec": {"replicatedJobs": jobs}}}
    for patch in spec.get("runtimePatches", ()):
        yield patch.get("trainingRuntimeSpec", {})


def _without_targets(override: Json) -> Json:
    return {key: value for key, value in override.items() if key not in _TARGETS}


def _sized(entry: Json, policy: Json, spec: Json) -> Json:
    """Return a replicated Job with the number of pods and the resources that the TrainJob asks."""
    nodes, resources = (dig(spec, "trainer", key) for key in ("numNodes", "resourcesPerNode"))
    pods = dig(entry, "template", "spec", "parallelism")
    trains = _is_trainer(entry)
    if trains:
        pods = policy.get("numNodes", 1)
    if "mpi" in policy:  # the trainer step is then the launcher
        launcher_trains = policy["mpi"].get("runLauncherAsNode", False)
        is_workers = entry.get("name") == _NODE
        trains = is_workers or (trains and launcher_trains)
        if is_workers and nodes:
            pods = max(nodes - launcher_trains, 1)
    elif trains and nodes:
        pods = nodes
    patch: Json = dict.fromkeys(("parallelism", "completions"), 1 if pods is None else pods)
    containers = dig(entry, "template", "spec", "template", "spec", "containers") or ()
    if trains and resources and any(each.get("name") == _NODE for each in containers):
        patch["template"] = {"spec": {"containers": [{"name": _NODE, "resources": resources}]}}
    sized: Json = _merged(entry, {"template": {"spec": patch}})
    return sized


def _is_trainer(entry: Json) -> bool:
    return bool(dig(entry, "template", "metadata", "labels", _STEP) == "trainer")


def _merged(base: Any, patch: Any, key: str = "") -> Any:
    """Return a copy of `base` with a strategic merge patch applied."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {name: _merged(base.get(name), item, name) for name, item in patch.items()}
    if key in _MERGED_BY_NAME and isinstance(base, list) and isinstance(patch, list):
        old, new = ({dig(item, "name"): item for item in items} for items in (base, patch))
        return list(_merged(old, new).values())
    return patch


KINDS = {
    "TrainJob.trainer.kubeflow.org": Operator(_SPEC, _roles, final_states=("Complete", "Failed"))
}
