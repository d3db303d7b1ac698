"""Makes the writes that gangs need.

Each names a UID, so none can reach a later pod of that name.
"""

from podyard.kube.api import MERGE_PATCH, Api
from podyard.kube.pods import Target, annotate
from podyard.kube.versions import exactly
from podyard.model.dialects import volcano
from podyard.model.gang import ABANDONED, GAVE_WAY, STARTED, PodGroup
from podyard.model.job import Job
from podyard.text import timestamp


async def dry_run_bind(api: Api, pod: Target, node: str) -> None:
    """Send a bind as a dry run, which raises what the real one would and changes nothing."""
    binding = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"name": node}}
    await api.call("POST", f"{pod.path}/binding", binding, query={"dryRun": "All"}, tries=3)


async def mark_started(api: Api, pod: Target) -> None:
    """Annotate a member to show that its gang has reached its minimum."""
    await annotate(api, pod, {STARTED: "true"}, any_version=True)


async def mark_abandoned(api: Api, pod: Target) -> None:
    """Annotate a member to show that its partial gang is being evicted.

    The value is its UID, so that a copy of the pod's manifest does not carry the mark on.
    """
    await annotate(api, pod, {ABANDONED: pod.uid}, any_version=True)


async def give_way(api: Api, job: Job, gang: str) -> None:
    """Suspend a Job, so that its pods leave their quota to the gang with this key."""
    await _patch_job(api, job, {GAVE_WAY: gang}, suspend=True)


async def resume(api: Api, job: Job) -> None:
    """Resume a Job that has given way."""
    await _patch_job(api, job, {GAVE_WAY: None}, suspend=False)


async def prompt(api: Api, job: Job) -> None:
    """Change a Job, so that its controller tries its refused pods now and not after a backoff."""
    await _patch_job(api, job, {"podyard/quota-freed": timestamp()})


async def _patch_job(api: Api, job: Job, annotations: dict[str, str | None], **spec: bool) -> None:
    path = f"/apis/batch/v1/namespaces/{job.namespace}/jobs/{job.name}"
    metadata = {**exactly(job.uid, job.version), "annotations": annotations}
    await api.call("PATCH", path, {"metadata": metadata, "spec": spec}, content_type=MERGE_PATCH)


async def set_volcano_phase(api: Api, group: PodGroup, phase: str) -> None:
    """Set the phase of a Volcano PodGroup.

    Volcano's CRD has no status subresource. One that has it ignores the first patch.
    """
    path = f"/apis/{volcano.API_VERSION}/namespaces/{group.namespace}/podgroups/{group.own_name}"
    patch = {"metadata": exactly(group.uid, group.version), "status": {"phase": phase}}
    reply = await api.call("PATCH", path, patch, content_type=MERGE_PATCH)
    if volcano.DIALECT.decode(reply).phase != phase:
        await api.call("PATCH", f"{path}/status", patch, content_type=MERGE_PATCH)
