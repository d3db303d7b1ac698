"""Copies a Job to another cluster. The copy is created suspended, so creating it never runs it."""

from podyard.kube.api import MERGE_PATCH, Api
from podyard.kube.errors import ApiError
from podyard.peers import event
from podyard.settings.delegation import Replica
from podyard.workers.tasks.delegate.job import OSCAR_THRESHOLD, SERVICE, Json, LiveJob, jobs_in

FROM = "podyard/delegated-from"
UNSTARTED = "podyard/unstarted"

# What the API server adds for the original, and what would have the copy delegated in its turn.
_LEFT_BEHIND = {
    *("controller-uid", "job-name", SERVICE, OSCAR_THRESHOLD),
    *("batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"),
}


def copy_of(live: LiveJob, replica: Replica, cluster_id: str) -> Json:
    """Return the manifest of the Job's suspended copy for a replica."""
    original = live.manifest()
    if text := event.of_job(original):
        event.put(original, event.wrap(text, cluster_id))
    spec = {k: v for k, v in original["spec"].items() if k not in ("selector", "manualSelector")}
    template = spec["template"]
    template["metadata"]["labels"] = _labels(template["metadata"])
    if replica.scheduler_name:
        template["spec"]["schedulerName"] = replica.scheduler_name
    metadata = {
        "name": live.job.uid,
        "namespace": replica.namespace or live.job.namespace,
        "labels": _labels(original["metadata"]) | {UNSTARTED: "true"},
        "annotations": {FROM: f"{cluster_id}/{live.job.full_name}"},
    }
    return original | {"metadata": metadata, "spec": spec | {"suspend": True}, "status": {}}


def _labels(metadata: Json) -> Json:
    return {k: v for k, v in metadata.get("labels", {}).items() if k not in _LEFT_BEHIND}


async def create(api: Api, copy: Json) -> LiveJob:
    """Create the copy, or return the one that is already there."""
    namespace, name = copy["metadata"]["namespace"], copy["metadata"]["name"]
    try:
        return LiveJob(api, await api.call("POST", jobs_in(namespace), copy, tries=3))
    except ApiError:
        if made := await LiveJob.read(api, namespace, name):  # by a try whose reply was lost
            return made
        raise


async def start(api: Api, namespace: str, name: str, uid: str) -> None:
    """Resume the chosen copy, at most once.

    If it is gone, it was started and has finished since.
    """
    while (copy := await LiveJob.read(api, namespace, name)) and copy.job.uid == uid:
        if UNSTARTED not in copy.job.labels:
            return
        metadata = {"resourceVersion": str(copy.job.version), "labels": {UNSTARTED: None}}
        patch = {"metadata": metadata, "spec": {"suspend": False}}
        try:
            await api.call("PATCH", copy.path, patch, content_type=MERGE_PATCH, tries=3)
            return
        except ApiError as error:
            if not error.outdated:
                raise
