"""Reads a JobSet, which makes several copies of each of several Jobs."""

from collections.abc import Iterator

from podyard.manifests.fields import Json, Partial, count, dig, flag, text
from podyard.manifests.operators.roles import (
    MAX_GROUPS,
    Environment,
    Operator,
    Role,
    with_exclusive_topology,
)
from podyard.manifests.outlines import JOB_SPEC, METADATA

_REPLICATED_JOB = Partial(
    name=text,
    replicas=count,
    template={"metadata": METADATA, "spec": JOB_SPEC},
    dependsOn=[Partial(status=text)],
)
SPEC = Partial(suspend=flag, replicatedJobs=[_REPLICATED_JOB])
_PREFIX = "jobset.sigs.k8s.io"
JOB_NAME = f"{_PREFIX}/replicatedjob-name"
_EXCLUSIVE = f"alpha.{_PREFIX}/exclusive-topology"
_STAGES = "Jobs that wait for others to complete are counted as if all ran at once"


def roles(jobset: Json, _: Environment) -> Iterator[Role]:
    """Yield a role for each Job."""
    metadata, entries = jobset["metadata"], jobset["spec"].get("replicatedJobs", ())
    if sum(entry.get("replicas", 1) for entry in entries) > MAX_GROUPS:
        raise ValueError(f"it makes more than the limit of {MAX_GROUPS:,} Jobs")
    for position, entry in enumerate(entries):
        name, job = entry.get("name", ""), entry.get("template", {})
        spec = {"completionMode": "Indexed"} | job.get("spec", {})
        template = spec.get("template", {})
        template = template | {"spec": {"restartPolicy": "OnFailure"} | template.get("spec", {})}
        topology = dig(job, "metadata", "annotations", _EXCLUSIVE)
        topology = topology or dig(metadata, "annotations", _EXCLUSIVE)
        replicas = entry.get("replicas", 1)
        for index in range(max(replicas, 1)):  # a template is checked even if it makes no Job
            key = f"{metadata['namespace']}.{metadata['name']}-{name}-{index}"
            own = spec | {"template": template} | ({} if replicas else {"parallelism": 0})
            if topology:
                label = f"{_PREFIX}/job-key"
                own["template"] = with_exclusive_topology(template, topology, label, key)
            yield Role(
                f"-{name}-{index}",
                own,
                ("spec", "replicatedJobs", position, "template", "spec", "template", "spec"),
                {
                    f"{_PREFIX}/jobset-name": metadata["name"],
                    JOB_NAME: name,
                    f"{_PREFIX}/job-index": str(index),
                },
                {f"{_PREFIX}/job-key": key},
                controller="Job",
                metadata=job.get("metadata", {}),
                caveat=_STAGES if waits_for_completion(entry) else "",
            )


def waits_for_completion(entry: Json) -> bool:
    """Return whether a replicated Job is created only once another has completed."""
    return any(each.get("status") == "Complete" for each in entry.get("dependsOn", ()))


KINDS = {"JobSet.jobset.x-k8s.io": Operator(SPEC, roles, final_states=("Completed", "Failed"))}
