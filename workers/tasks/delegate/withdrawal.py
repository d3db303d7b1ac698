"""Withdraws a Job's pods, to make sure that the Job has not run here and now cannot.

A suspended Job's pods can still be bound until they are terminating, and then vanish. So each is
first given a finalizer, which keeps it in sight, and an annotation, which stops us from placing it.
That write also voids any Binding that we have sent for it.
"""

import secrets
from typing import Any

from podyard.kube.api import STRATEGIC_PATCH, Api
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.kube.watch import list_all
from podyard.model.kinds import Kind
from podyard.model.meta import Value
from podyard.model.pod import WITHDRAWN, Pod, decode_pod
from podyard.workers.task import Task, WorkerContext
from podyard.workers.tasks.delegate.job import ConcurrentChange, HandoverStage, LiveJob, ServiceJob


def mark_of(job: ServiceJob) -> str:
    """Return the annotation's value on the pods of the Job's present attempt."""
    return "" if job.terminating else f"{job.name}/{job.record.attempt}"


def all_waiting(job: ServiceJob, pods: list[Pod]) -> bool:
    """Return whether the Job has never run, and all its pods wait for a node."""
    waiting = all(pod.needs_node and not pod.gates for pod in pods)
    return job.untouched and len(pods) == job.size and waiting


async def begin(live: LiveJob) -> None:
    """Start a new attempt, if all the Job's pods are still waiting."""
    if all_waiting(live.job, await _pods_of(live)):
        await live.update_record(stage=HandoverStage.HOLDING, attempt=secrets.token_hex(8))
        await hold(live)


async def hold(live: LiveJob) -> None:
    """Mark every pod and suspend the Job, or abandon the attempt if a pod no longer waits."""
    pods, mark = await _pods_of(live), mark_of(live.job)
    if not all_waiting(live.job, pods):
        await live.abandon(HandoverStage.HERE)
        return
    for pod in pods:
        change = {"annotations": {WITHDRAWN: mark}, "finalizers": [WITHDRAWN]}
        if not await _patch(live.api, Target.of(pod), change):
            raise ConcurrentChange
    await live.set_suspended(
        True, stage=HandoverStage.SUSPENDING, pods=tuple(pod.uid for pod in pods)
    )


async def confirm(live: LiveJob) -> None:
    """Move on to sending once every marked pod is terminating, unless one may have run.

    A pod that we never marked could only have replaced one that the Job now counts as failed.
    """
    job, pods = live.job, await _pods_of(live)
    unmarked = {pod.uid for pod in pods} != set(job.record.pods)
    if job.ran or unmarked or any(pod.node for pod in pods):
        await live.abandon(HandoverStage.STAYING)
    elif job.at_rest and all(pod.terminating for pod in pods):
        await live.update_record(stage=HandoverStage.SENDING)


class Release(Value, frozen=True):
    """Asks for a withdrawn pod's finalizer and annotation to be removed."""

    pod: Target
    mark: str


async def _release(context: WorkerContext, release: Release) -> bool:
    """Let a pod go, unless its attempt is still on. An attempt that has ended never resumes."""
    live = await LiveJob.read(context.api, release.pod.namespace, release.mark.partition("/")[0])
    if live and mark_of(live.job) == release.mark:
        return False
    change = {"annotations": {WITHDRAWN: None}, "$deleteFromPrimitiveList/finalizers": [WITHDRAWN]}
    return await _patch(context.api, release.pod, change)


async def _pods_of(live: LiveJob) -> list[Pod]:
    job = live.job
    kind = Kind("Pod", f"namespaces/{job.namespace}/pods", decode_pod)
    found, _ = await list_all(live.api, kind, {"labelSelector": job.selector})
    pods = (event.item for event in found if event.item)
    return [pod for pod in pods if pod.controller and pod.controller.uid == job.uid]


async def _patch(api: Api, pod: Target, metadata: dict[str, Any]) -> bool:
    patch = {"metadata": pod.precondition | metadata}
    try:
        await api.call("PATCH", pod.path, patch, content_type=STRATEGIC_PATCH, tries=3)
    except ApiError as error:
        if error.outdated:
            return False
        raise
    return True


RELEASE = Task("release_pod", "delegate", _release, Release, bool)
