"""Finds the objects that make up a job, and marks or deletes them with its caller's own rights.

It asks the API server alone, so it works while no daemon does.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from podyard.errors import BadInput, PodyardError
from podyard.kube.api import MERGE_PATCH, Api
from podyard.kube.errors import ApiError
from podyard.kube.watch import list_all, read_one
from podyard.model.inheritance import with_job
from podyard.model.job import Job
from podyard.model.kinds import JOBS, PODS, Kind, T
from podyard.model.pod import Pod
from podyard.model.workload import DASK_CLUSTER, DASK_JOB, GANG, POD, Workload, workload_of_job
from podyard.text import suggest

ONLY_JOB = "job.batch"

_AT_ONCE = 16
_TRIES = 3
_NOT_ENDED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class NotFound(PodyardError):
    """The cluster has no job of that name."""

    exit_status = 1


class Parts(NamedTuple):
    """The objects that a name stands for. They are a whole job, or a Job or a pod of one."""

    whole: Workload
    jobs: list[Job]
    pods: list[Pod]  # those that have not ended
    is_whole: bool = True

    @property
    def ended(self) -> bool:
        """Return whether nothing of it runs or is yet to run."""
        jobs = {job.uid for job in self.jobs}
        beside = any(not (pod.controller and pod.controller.uid in jobs) for pod in self.pods)
        return all(job.end for job in self.jobs) and not beside

    @property
    def schedulers(self) -> set[str]:
        """Return the names of the schedulers that its Jobs and pods ask for."""
        return {job.scheduler for job in self.jobs} | {pod.scheduler for pod in self.pods}


async def find(api: Api, namespace: str, name: str, kind: str) -> Parts:
    """Return what has this name. Raises NotFound.

    `kind` is "job" for any owner, "job.batch" for a Job alone, "gang", "pod" or empty.
    """
    job = None if kind in ("gang", "pod") else await _read(api, JOBS, namespace, name)
    if job is None and kind == ONLY_JOB:
        raise NotFound(f"there is no Job {name} in namespace {namespace}")
    if job is None:
        return await _search(api, namespace, name, kind)
    if job.end and kind != ONLY_JOB:  # work of another kind may have its name, and be running
        with suppress(NotFound):
            other = await _search(api, namespace, name, kind)
            if not other.ended and other.schedulers == {job.scheduler}:
                return other
    own = {"labelSelector": f"batch.kubernetes.io/controller-uid={job.uid}", **_NOT_ENDED}
    whole = workload_of_job(job)
    return Parts(whole, [job], await _listed(api, PODS, namespace, own), whole.uid == job.uid)


async def _search(api: Api, namespace: str, name: str, kind: str) -> Parts:
    """Sort all of the namespace's Jobs and pods into jobs, and return the one with this name."""
    jobs = {job.uid: job for job in await _listed(api, JOBS, namespace, {})}

    def whole_of(pod: Pod) -> Workload:
        return with_job(pod, jobs.get(pod.controller.uid) if pod.controller else None).workload

    found: dict[str, Parts] = {}
    for job in jobs.values():
        whole = workload_of_job(job)
        found.setdefault(whole.uid, Parts(whole, [], [])).jobs.append(job)
    for pod in await _listed(api, PODS, namespace, _NOT_ENDED):
        whole = whole_of(pod)
        found.setdefault(whole.uid, Parts(whole, [], [])).pods.append(pod)
    fitting = [
        parts
        for parts in found.values()
        if parts.whole.name == name and kind in ("", _prefix(parts.whole))
    ]
    live = [parts for parts in fitting if not parts.ended]
    if len(live) > 1:
        kinds = " and a ".join(sorted(parts.whole.kind for parts in live))
        raise BadInput(f"{name} names a {kinds}; say which, with gang/ or pod/, or use kubectl")
    if fitting:
        return (live or fitting)[0]
    if kind in ("", "pod") and (named := await _read(api, PODS, namespace, name)):
        whole = whole_of(named)
        return Parts(whole, [], [] if named.finished else [named], whole.uid == named.uid)
    near = suggest(name, (parts.whole.name for parts in found.values()))
    raise NotFound(f"there is no {kind or 'job'} {name} in namespace {namespace}{near}")


async def mark(api: Api, parts: Parts, key: str, value: str | None) -> None:
    """Set or remove a mark on the Jobs, and on each pod that would not have it from one of them."""
    jobs = {job.uid for job in parts.jobs}
    pods = [
        pod
        for pod in parts.pods
        if key in pod.annotations
        or key in pod.labels
        or (value is not None and not (pod.controller and pod.controller.uid in jobs))
    ]
    slots = asyncio.Semaphore(_AT_ONCE)

    async def write(target: Job | Pod) -> None:
        # A label counts as a mark too.
        metadata = {"uid": target.uid, "annotations": {key: value}, "labels": {key: None}}
        async with slots:
            await _change(api, "PATCH", _path(target), {"metadata": metadata}, MERGE_PATCH)

    await asyncio.gather(*map(write, parts.jobs), *map(write, pods))


async def marked_template(api: Api, parts: Parts, key: str) -> Job | None:
    """Return a Job whose template gives the mark to its later pods. That cannot be changed."""
    for job in parts.jobs:
        metadata = (await api.get(_path(job)))["spec"]["template"].get("metadata", {})
        if key in metadata.get("annotations", {}) or key in metadata.get("labels", {}):
            return job
    return None


async def delete(api: Api, parts: Parts) -> None:
    """Delete the job's topmost objects, and leave the rest to the garbage collector."""
    whole = parts.whole
    if whole.kind in (GANG, POD):
        targets = {_path(pod): pod.uid for pod in parts.pods}
    elif whole.kind == "Job" and parts.jobs:
        targets = {_path(job): job.uid for job in parts.jobs}
    else:
        targets = await _owner(api, parts)
    slots = asyncio.Semaphore(_AT_ONCE)

    async def remove(path: str, uid: str) -> None:
        options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
        async with slots:
            await _change(api, "DELETE", path, options, "application/json")

    await asyncio.gather(*(remove(path, uid) for path, uid in targets.items()))


def name_of(whole: Workload) -> str:
    """Return a job's name as a person would type it."""
    return f"{_prefix(whole)}/{whole.name}"


def _prefix(whole: Workload) -> str:
    return whole.kind.lower() if whole.kind in (GANG, POD) else "job"


async def _owner(api: Api, parts: Parts) -> dict[str, str]:
    """Return the path and the UID of the job's owner, by following references up from a part."""
    whole, path = parts.whole, _path(parts.jobs[0] if parts.jobs else parts.pods[0])
    found: dict[str, str] = {}
    for _ in range(5):  # a DaskJob is so many steps from its workers' pods
        references = (await api.get(path))["metadata"].get("ownerReferences", ())
        owner = next((each for each in references if each.get("controller")), None)
        if owner is None or not (collection := await _collection(api, whole.namespace, owner)):
            break
        path = f"{collection}/{owner['name']}"
        if owner["name"] == whole.name and owner["kind"] in (whole.kind, DASK_JOB):
            found = {path: owner["uid"]}
            if owner["kind"] != DASK_CLUSTER:  # which may be only a part of a DaskJob
                break
    if not found:
        raise BadInput(f"cannot find the {whole.kind} {whole.name} in namespace {whole.namespace}")
    return found


async def _collection(api: Api, namespace: str, owner: Mapping[str, str]) -> str | None:
    """Return the path of the namespace's objects of an owner's kind, if it can have any."""
    version = owner["apiVersion"]
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    for each in (await api.get(root))["resources"]:
        if each["kind"] == owner["kind"] and "/" not in each["name"] and each["namespaced"]:
            return f"{root}/namespaces/{namespace}/{each['name']}"
    return None


async def _change(api: Api, method: str, path: str, body: object, content_type: str) -> None:
    try:
        await api.call(method, path, body, content_type=content_type, tries=_TRIES)
    except ApiError as error:
        if not error.outdated:  # what has gone needs no change
            raise


def _path(target: Job | Pod) -> str:
    kind = JOBS if isinstance(target, Job) else PODS
    root = kind.path.removesuffix(kind.plural)
    return f"{root}namespaces/{target.namespace}/{kind.plural}/{target.name}"


async def _read(api: Api, kind: Kind[T], namespace: str, name: str) -> T | None:
    event = await read_one(api, kind, name, namespace)
    return event.item if event else None


async def _listed(api: Api, kind: Kind[T], namespace: str, only: Mapping[str, str]) -> list[T]:
    within = replace(kind, plural=f"namespaces/{namespace}/{kind.plural}")
    events, _ = await list_all(api, within, only)
    return [event.item for event in events if event.item]
