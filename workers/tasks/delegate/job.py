"""Reads and writes a Job as delegation sees it, with the record that it keeps on the Job.

The record is all that is remembered of a handover, so any worker can take the next step. Each write
of it is conditional: of two workers that take the same step, only one goes on.
"""

import secrets
from contextlib import suppress
from enum import StrEnum
from typing import Any, Self

import msgspec
from msgspec import field
from msgspec.structs import replace

from podyard.kube.api import MERGE_PATCH, Api
from podyard.kube.errors import ApiError
from podyard.kube.versions import exactly
from podyard.model.decoding import decode
from podyard.model.meta import Condition, Labels, Metadata, Value, Wire
from podyard.model.selectors import LabelSelector

RECORD = "podyard/delegation"
SERVICE = "podyard/service"
OSCAR_SERVICE, OSCAR_THRESHOLD = "oscar_service", "oscar_rescheduler"

# The labels and annotations by which Argo CD and Flux know what they must put back.
_GITOPS_KEYS = frozenset(
    {
        "argocd.argoproj.io/tracking-id",
        "argocd.argoproj.io/instance",
        "kustomize.toolkit.fluxcd.io/name",
    }
)

Json = dict[str, Any]


class HandoverStage(StrEnum):
    """Says how far a Job's handover has come."""

    HERE = "here"
    HOLDING = "holding"  # its pods are being withdrawn
    SUSPENDING = "suspending"  # until all of them are terminating
    SENDING = "sending"  # nothing of it can run here
    STARTING = "starting"  # a suspended copy in another cluster has been chosen to run
    DELEGATED = "delegated"
    STAYING = "staying"  # it may have run here, so it never leaves


class HandoverRecord(Wire, frozen=True, omit_defaults=True):
    """Holds the state of a handover.

    Later releases read this from stored Jobs: add fields, but never rename them.
    """

    stage: HandoverStage = HandoverStage.HERE
    visited: tuple[str, ...] = ()  # the clusters that it came through
    named: bool = False  # by its sender, who may send it again
    generation: int = 1  # up to this one, every pod that the Job has had is accounted for
    attempt: str = ""  # what its withdrawn pods are marked with
    pods: tuple[str, ...] = ()  # their UIDs
    refused: tuple[str, ...] = ()
    replica: str = ""
    sends: int = 0  # to that replica, that are not accounted for
    since: int = 0  # the time of the first of them, or else of the delegation
    copy: str = ""  # the chosen copy's UID
    write: str = ""  # makes each write differ from every other

    @property
    def text(self) -> str:
        """Return the record as its annotation holds it."""
        return msgspec.json.encode(self).decode()


class _Metadata(Metadata, frozen=True):
    generation: int = 1


class _Template(Wire, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)


class _Spec(Wire, frozen=True):
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None
    managed_by: str = "kubernetes.io/job-controller"
    pod_failure_policy: Json = field(default_factory=dict)
    selector: LabelSelector = LabelSelector()
    template: _Template = field(default_factory=_Template)


class _Status(Wire, frozen=True):
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    uncounted_terminated_pods: Json = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()


class _Manifest(Wire, frozen=True):
    metadata: _Metadata
    spec: _Spec
    status: _Status = field(default_factory=_Status)


class ServiceJob(Value, frozen=True):
    """Holds what delegation needs to know of a Job."""

    uid: str
    version: int
    namespace: str
    name: str
    generation: int
    labels: Labels  # its own, over those of its pods
    selector: str
    record: HandoverRecord
    terminating: bool
    suspended: bool
    at_rest: bool  # its controller has acted on the suspension
    ran: bool  # a pod of it has ended
    size: int  # how many pods it runs at once
    active: int
    traceable: bool  # each pod that ends is counted
    recreated: bool  # something makes it again if it is deleted

    @property
    def service(self) -> str:
        """Return the name of the service that the Job's labels give, or an empty string."""
        return self.labels.get(SERVICE) or self.labels.get(OSCAR_SERVICE, "")

    @property
    def full_name(self) -> str:
        """Return `namespace/name`."""
        return f"{self.namespace}/{self.name}"

    @property
    def untouched(self) -> bool:
        """Return whether the Job has all the pods that it wants, and none can have run."""
        return (
            self.traceable
            and not (self.ran or self.suspended or self.terminating or self.recreated)
            and self.generation == self.record.generation
            and 0 < self.size == self.active
        )


def decode_job(json: bytes | msgspec.Raw) -> ServiceJob:
    """Decode a Job's JSON, with the record in its annotation."""
    manifest = decode(json, _Manifest)
    metadata, spec, status = manifest.metadata, manifest.spec, manifest.status
    ignores = any(r["action"] == "Ignore" for r in spec.pod_failure_policy.get("rules") or ())
    ended = status.succeeded or status.failed or any(status.uncounted_terminated_pods.values())
    true = {condition.type for condition in status.conditions if condition.status == "True"}
    record = HandoverRecord(HandoverStage.STAYING)  # nothing is known if it cannot be read
    with suppress(ValueError, RecursionError):
        record = msgspec.json.decode(metadata.annotations.get(RECORD, "{}"), type=HandoverRecord)
    return ServiceJob(
        uid=metadata.uid,
        version=metadata.version,
        namespace=metadata.namespace,
        name=metadata.name,
        generation=metadata.generation,
        labels=spec.template.metadata.labels | metadata.labels,
        selector=",".join(f"{k}={v}" for k, v in spec.selector.match_labels.items()),
        record=record,
        terminating=metadata.deletion_timestamp is not None,
        suspended=spec.suspend,
        at_rest="Suspended" in true and not status.active,
        ran=bool(ended or true - {"Suspended"}),
        size=min(spec.parallelism, spec.completions or spec.parallelism),
        active=status.active,
        traceable=not ignores and spec.managed_by == _Spec().managed_by,
        recreated=_is_recreated(metadata),
    )


def _is_recreated(metadata: Metadata) -> bool:
    if owner := metadata.controller:
        return owner.kind != "CronJob"
    return not _GITOPS_KEYS.isdisjoint([*metadata.labels, *metadata.annotations])


def jobs_in(namespace: str) -> str:
    """Return the API path of a namespace's Jobs."""
    return f"/apis/batch/v1/namespaces/{namespace}/jobs"


class ConcurrentChange(Exception):
    """Someone else has changed the Job, so the step must begin again."""


class LiveJob:
    """Holds a Job as it was last read or written, and makes conditional writes to it."""

    def __init__(self, api: Api, body: bytes) -> None:
        self.api = api
        self._body, self.job = body, decode_job(body)
        self.path = f"{jobs_in(self.job.namespace)}/{self.job.name}"

    @classmethod
    async def read(cls, api: Api, namespace: str, name: str) -> Self | None:
        """Fetch the Job, or return None if the API server says that it does not exist."""
        try:
            return cls(api, await api.call("GET", f"{jobs_in(namespace)}/{name}", tries=3))
        except ApiError as error:
            # A gateway's own 404 must not pass for a Job that has finished and gone.
            if error.status != 404 or f'"{name}" not found' not in str(error):
                raise
            return None

    def manifest(self) -> Json:
        """Return a copy of the manifest, which the caller may change."""
        return decode(self._body, Json)

    async def update_record(self, **changes: Any) -> None:
        """Change the record.

        Raise ConcurrentChange if anything but the Job's status has changed since it was read.
        """
        record = self._changed(changes)
        while not await self._write(record):
            before = self.job.uid, self.job.generation, self.job.record
            if not (now := await self.read(self.api, self.job.namespace, self.job.name)):
                raise ConcurrentChange
            self._body, self.job = now._body, now.job
            if self.job.record == record:  # the write was made, and its reply was lost
                return
            if self.job.terminating or (now.job.uid, now.job.generation, now.job.record) != before:
                raise ConcurrentChange

    async def set_suspended(self, suspend: bool, **changes: Any) -> None:
        """Suspend or resume the Job and change the record, in one write.

        Raise ConcurrentChange if anything at all has changed since the Job was read.
        """
        if not await self._write(self._changed(changes), spec={"suspend": suspend}):
            raise ConcurrentChange

    async def abandon(self, stage: HandoverStage) -> None:
        """End the attempt, which lets its pods go, and have the Job run here."""
        job = self.job
        # While its pods are only being withdrawn, a suspension can only be a user's.
        ours = job.suspended and job.record.stage is not HandoverStage.HOLDING
        generation = job.generation + 1 if ours else job.record.generation
        fresh = HandoverRecord(stage, job.record.visited, job.record.named, generation)
        await self.set_suspended(job.suspended and not ours, **msgspec.structs.asdict(fresh))

    async def delete(self) -> None:
        """Delete the Job. Raise ConcurrentChange if it has changed since it was read."""
        conditions = exactly(self.job.uid, self.job.version)
        options = {"preconditions": conditions, "propagationPolicy": "Background"}
        try:
            await self.api.call("DELETE", self.path, options, tries=3)
        except ApiError as error:
            raise ConcurrentChange if error.outdated else error from None

    def _changed(self, changes: Json) -> HandoverRecord:
        return replace(self.job.record, **changes | {"write": secrets.token_hex(4)})

    async def _write(self, record: HandoverRecord, **rest: Json) -> bool:
        metadata = {"resourceVersion": str(self.job.version), "annotations": {RECORD: record.text}}
        patch = {"metadata": metadata, **rest}
        try:
            body = await self.api.call("PATCH", self.path, patch, content_type=MERGE_PATCH, tries=5)
        except ApiError as error:
            if error.outdated:
                return False
            raise
        self._body, self.job = body, decode_job(body)
        return True
