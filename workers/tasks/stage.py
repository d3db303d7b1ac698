"""The task of the `stage` queue sends a pod its files, at most once: a cut stream cannot resume.

A worker first takes a lock, which is an annotation written on condition of the pod's version. Any
other attempt finds that lock, and only reports how the copy ended.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from podyard.backoff import backoff
from podyard.broker import work_heartbeat
from podyard.broker.connection import RedisDown
from podyard.errors import PodyardError, Unreachable
from podyard.kube import access, attach
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target, annotate
from podyard.model.decoding import decode
from podyard.model.meta import Value, Wire
from podyard.model.pod import Pod, decode_pod
from podyard.settings.schema import Settings
from podyard.settings.staging import StagedFile
from podyard.tasks import in_thread
from podyard.workers.task import Task, WorkerContext
from podyard.workers.tasks import archive

STATE, _LOCK = "podyard/staging", "podyard/staging-claim"
STARTED, DONE, INTERRUPTED = "started", "done", "interrupted"

_ATTACH_TRIES = 5
_MISSED_HEARTBEATS = 3  # more than one, since Redis may have been flushed


class CopyResult(Value, frozen=True):
    """Reports how an attempt to stage a pod's files ended."""

    sent: bool = False  # by this attempt, and whole
    problem: str | None = None  # why the pod lacks its files for good


class _Restarts(Wire, frozen=True):
    restart_count: int = 0


class _Status(Wire, frozen=True):
    init_container_statuses: tuple[_Restarts, ...] = ()


class _Manifest(Wire, frozen=True):
    status: _Status = _Status()


def files_for(settings: Settings, pod: Pod) -> list[StagedFile]:
    """Return the files that the staging rules give this pod."""
    rules = (rule for rule in settings.staging if rule.matches(pod.namespace, pod.labels))
    return [file for rule in rules for file in rule.files]


async def require(settings: Settings, api: Api) -> None:
    """Check at the start that this machine's workers can read the files and attach to pods."""
    for rule in settings.staging if settings.threadiness and not settings.dry_run else ():
        archive.verify(rule.files)
        for need in attach.needs(rule.namespace):
            if not await access.allowed(api, need):
                raise Unreachable(
                    f"staging needs permission to {need}; see config/rbac-staging.yaml"
                )


async def stage(context: WorkerContext, target: Target) -> CopyResult:
    """Send the pod its files if it waits for them, or wait for the worker that is doing so."""
    token, missed = secrets.token_hex(4), 0
    while found := await _fetch(context.api, target):
        pod, run = found
        lock = pod.annotations.get(_LOCK, "")
        files = files_for(context.settings, pod)
        if lock.endswith(f"/{token}"):
            return await _copy(context, pod, files, lock)
        if not lock.startswith(f"{pod.uid}/"):  # any other came with a copied manifest
            if not (files and pod.awaits_stdin) or pod.terminating:
                break
            await in_thread(partial(archive.verify, files))
            await _try_lock(context.api, pod, f"{run}/{token}")
        elif pod.annotations.get(STATE) == DONE:
            if pod.awaits_stdin and not lock.startswith(f"{run}/"):
                return CopyResult(problem="the init container restarted after the files were sent")
            break
        elif pod.annotations.get(STATE) != STARTED or missed >= _MISSED_HEARTBEATS:
            await _record_state(context.api, target, INTERRUPTED)
            return CopyResult(problem="the copy was begun and never finished")
        else:
            await asyncio.sleep(work_heartbeat.EVERY_SECONDS)
            missed = 0 if await context.broker.run(work_heartbeat.is_alive, lock) else missed + 1
    return CopyResult()


async def _fetch(api: Api, target: Target) -> tuple[Pod, str] | None:
    """Return the pod and a name for this run of its first init container, or None if it is gone."""
    try:
        body = await api.call("GET", target.path, tries=5)
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    pod = decode_pod(body)
    statuses = decode(body, _Manifest).status.init_container_statuses
    run = f"{pod.uid}/{statuses[0].restart_count if statuses else 0}"
    return (pod, run) if pod.uid == target.uid else None


async def _try_lock(api: Api, pod: Pod, lock: str) -> None:
    """Try to take the lock. Only reading the pod again tells whether that worked."""
    try:
        await annotate(api, Target.of(pod), {STATE: STARTED, _LOCK: lock}, tries=5)
    except ApiError as error:
        if not error.outdated:
            raise


async def _record_state(api: Api, target: Target, state: str) -> None:
    with suppress(ApiError):  # the task's result says the same
        await annotate(api, target, {STATE: state}, any_version=True, tries=5)


async def _copy(context: WorkerContext, pod: Pod, files: list[StagedFile], lock: str) -> CopyResult:
    beating = asyncio.create_task(_beat(context, lock))
    try:
        try:
            await _send(context, pod, files)
            copy, state = CopyResult(sent=True), DONE
        except PodyardError as error:
            copy, state = CopyResult(problem=str(error)), INTERRUPTED
        await _record_state(context.api, Target.of(pod), state)
    finally:
        beating.cancel()
    context.count("staging_copies", "Copies of files into pods, by how they ended.", result=state)
    return copy


async def _beat(context: WorkerContext, lock: str) -> None:
    while True:
        with suppress(RedisDown):
            await context.broker.run(work_heartbeat.renew, lock)
        await asyncio.sleep(work_heartbeat.EVERY_SECONDS)


async def _send(context: WorkerContext, pod: Pod, files: list[StagedFile]) -> None:
    if not (files and pod.awaits_stdin):
        raise PodyardError("the pod stopped waiting for its files")
    for attempt in range(1, _ATTACH_TRIES + 1):
        try:
            await attach.feed(context.api, Target.of(pod), pod.awaits_stdin, _read(files))
            return
        except attach.NotAttached as error:
            if not error.transient or attempt == _ATTACH_TRIES:
                raise
        await asyncio.sleep(backoff(attempt, 0.2, 5.0))
        if not await _fetch(context.api, Target.of(pod)):  # attach goes by name alone
            raise PodyardError("the pod has gone")


async def _read(files: list[StagedFile]) -> AsyncIterator[bytes]:
    chunks = archive.chunks(files)
    while chunk := await in_thread(lambda: next(chunks, b"")):
        yield chunk


STAGE = Task("stage", "stage", stage, Target, CopyResult, deadline=3600.0)
