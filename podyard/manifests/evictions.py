"""Finds what in a workload's manifest would make it fail if podyard evicted its pods."""

from collections.abc import Iterator

from podyard.manifests.fields import Json, dig
from podyard.manifests.manifest import Manifest
from podyard.model.job import BUILT_IN_CONTROLLER, ON_SIGNALS

_IGNORE = "{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}"


def warnings_about(manifest: Manifest) -> Iterator[str]:
    """Yield what to change so that an eviction only requeues the workload."""
    spec = manifest.spec
    if manifest.kind == "Job":
        problems = _of_job(spec)
    elif manifest.kind == "CronJob":
        problems = _of_job(dig(spec, "jobTemplate", "spec") or {})
    elif manifest.body["kind"] == "JobSet":
        jobs = (dig(each, "template", "spec") or {} for each in spec.get("replicatedJobs", ()))
        problems = (problem for job in jobs for problem in _of_job(job))
    else:
        problems = _of_kubeflow(spec) if manifest.kind.endswith(".kubeflow.org") else iter(())
    return (f"{manifest.title}: {problem}" for problem in problems)


def _of_job(spec: Json) -> Iterator[str]:
    if spec.get("managedBy", BUILT_IN_CONTROLLER) != BUILT_IN_CONTROLLER:
        if not any(map(_is_about_evictions, _rules(spec))):
            yield f"its own controller may count an eviction; add to podFailurePolicy: {_IGNORE}"
        return
    for rule in _rules(spec):
        if _is_about_evictions(rule):
            break  # its owner has decided
        if rule.get("action") == "FailJob" and _matches_signals(rule):
            yield f"an eviction may fail it by exit code; put first in podFailurePolicy: {_IGNORE}"
            break
    if spec.get("activeDeadlineSeconds"):
        yield (
            "its activeDeadlineSeconds runs on while it waits, also after an eviction;"
            " to limit running time alone, move that to the pod template"
        )


def _of_kubeflow(spec: Json) -> Iterator[str]:
    for field, roles in spec.items():
        if field.endswith("ReplicaSpecs") and isinstance(roles, dict):
            for name, role in roles.items():
                default = "Never" if field == "tfReplicaSpecs" else None
                if (dig(role, "restartPolicy") or default) == "Never":
                    yield f"an eviction may fail it; give {name[:80]} restartPolicy: OnFailure"


def _rules(spec: Json) -> list[Json]:
    return _objects(dig(spec, "podFailurePolicy", "rules"))


def _is_about_evictions(rule: Json) -> bool:
    return any(c.get("type") == "DisruptionTarget" for c in _objects(rule.get("onPodConditions")))


def _matches_signals(rule: Json) -> bool:
    values = dig(rule, "onExitCodes", "values")
    if not isinstance(values, list):
        return False
    wanted = dig(rule, "onExitCodes", "operator") == "In"
    return any((code in values) == wanted for code in ON_SIGNALS)


def _objects(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
