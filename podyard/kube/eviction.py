"""The writes of an eviction. Each names a UID, so none can reach a later pod of the same name."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from podyard.kube import events
from podyard.kube.access import Permission
from podyard.kube.api import MERGE_PATCH, STRATEGIC_PATCH, Api
from podyard.kube.errors import ApiError
from podyard.kube.lanes import Lanes
from podyard.kube.pods import Target
from podyard.model.meta import Value
from podyard.model.pod import decode_pod
from podyard.model.requeue import REQUEUED, TRACKING, RequeueRecord
from podyard.text import timestamp

NEED = Permission("delete", "pods")

_AT_ONCE = 64
_VICTIM_SECONDS = 12.0  # so that a webhook that hangs counts against the victim, and not the task
_EVENT_SECONDS = 2.0  # no eviction waits longer for its events

Errors = list[ApiError | None]  # one for each victim


class Requeue(Value, frozen=True):
    """The victims of one Job, whose eviction must not count as their failure."""

    job: Target
    pods: tuple[str, ...]  # UIDs
    record: RequeueRecord


async def nominate(api: Api, pod: Target, node: str, tries: int = 3) -> None:
    """Name the node in the pod's status, at this version only. An empty name clears it."""
    patch = {"metadata": pod.precondition, "status": {"nominatedNodeName": node}}
    await api.call("PATCH", f"{pod.path}/status", patch, content_type=MERGE_PATCH, tries=tries)


async def track_again(api: Api, pod: Target) -> None:
    """Have a Job count the end of a victim that is to stay after all."""
    metadata = {"uid": pod.uid, "finalizers": [TRACKING], "annotations": {REQUEUED: None}}
    await api.call(
        "PATCH", f"{pod.path}/status", {"metadata": metadata}, content_type=STRATEGIC_PATCH
    )


def refusals(victims: Sequence[Target], errors: Errors) -> dict[str, ApiError]:
    """Return the errors by UID. A victim that has gone by itself is no failure."""
    found = zip(victims, errors, strict=True)
    return {victim.uid: error for victim, error in found if error and not error.outdated}


class Eviction:
    """Marks some pods as disrupted, and then deletes them.

    All are marked before any is deleted, since a gang's members may fail as soon as one has gone.
    """

    def __init__(
        self,
        api: Api,
        component: str,
        message: str,
        reason: str = "PreemptionByScheduler",
        requeues: Sequence[Requeue] = (),
    ) -> None:
        self._api, self._component, self._message, self._reason = api, component, message, reason
        self._requeues = requeues
        self._records = {uid: each.record for each in requeues for uid in each.pods}
        self._lanes = Lanes(_AT_ONCE)

    async def dry_run(self, victims: Sequence[Target]) -> Errors:
        """Return the errors that the writes would meet, and change nothing."""

        async def rehearse(victim: Target) -> None:
            await self._mark(victim, dry_run=True)
            await self._delete(victim, dry_run=True)

        return await self._each(rehearse, victims)

    async def carry_out(self, victims: Sequence[Target]) -> Errors:
        """Evict the victims. A requeued gang stays whole unless all could be marked."""
        errors = await self._each(self._mark, victims)
        if refused := refusals(victims, errors):
            whole = {uid for uid, record in self._records.items() if record.gang_up_to}
            if refusal := next((refused[uid] for uid in whole & refused.keys()), None):
                kept = (refusal if victim.uid in whole else None for victim in victims)
                errors = [own or other for own, other in zip(errors, kept, strict=True)]
        marked = [victim for victim, error in zip(victims, errors, strict=True) if not error]
        await self._tell_jobs({victim.uid for victim in marked})
        deletions = iter(await self._each(self._delete, marked))
        return [error or next(deletions) for error in errors]

    async def _each(
        self, write: Callable[[Target], Awaitable[None]], victims: Sequence[Target]
    ) -> Errors:
        async def write_in_time(victim: Target) -> None:
            try:
                async with asyncio.timeout(_VICTIM_SECONDS):
                    await write(victim)
            except TimeoutError:
                raise ApiError(0, f"there was no answer within {_VICTIM_SECONDS:g} s") from None

        async def error_of(victim: Target) -> ApiError | None:
            try:
                async with self._lanes.one(victim.namespace):
                    await write_in_time(victim)
            except ApiError as error:
                return error
            return None

        return await asyncio.gather(*map(error_of, victims))

    async def _mark(self, victim: Target, dry_run: bool = False) -> None:
        """Write the condition that a Job's failure policy reads, and take the pod off its count."""
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": self._reason,
            "message": self._message,
            "lastTransitionTime": timestamp(),
        }
        query = {"dryRun": "All"} if dry_run else None

        async def write(metadata: dict[str, Any]) -> bytes:
            path = f"{victim.path}/status"
            patch = {"metadata": metadata, "status": {"conditions": [condition]}}
            return await self._api.call(
                "PATCH", path, patch, content_type=STRATEGIC_PATCH, query=query, tries=3
            )

        any_version = {"uid": victim.uid}
        if (record := self._records.get(victim.uid)) is None:
            await write(any_version)
            return
        text = msgspec.json.encode(replace(record, pod=victim.uid)).decode()
        untracked = {
            "$deleteFromPrimitiveList/finalizers": [TRACKING],
            "annotations": {REQUEUED: text},
        }
        try:
            await write(victim.precondition | untracked)
        except ApiError as error:
            if not error.outdated:
                raise
            # If it has ended by itself meanwhile, its Job must still count that.
            if not decode_pod(await write(any_version)).finished:
                await write(any_version | untracked)

    async def _delete(self, victim: Target, dry_run: bool = False) -> None:
        options = {"preconditions": {"uid": victim.uid}, **({"dryRun": ["All"]} if dry_run else {})}
        await self._api.call("DELETE", victim.path, options, tries=3)

    async def _tell_jobs(self, marked: set[str]) -> None:
        async def tell(job: Target, record: RequeueRecord) -> None:
            text, now = record.message[: events.MAX_MESSAGE], timestamp()
            event = events.PodEvent(job, "Normal", "Requeued", text, now, record.event)
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_EVENT_SECONDS):
                    await events.record(self._api, event, self._component, "batch/v1", "Job")

        hit = (each for each in self._requeues if not marked.isdisjoint(each.pods))
        await asyncio.gather(*(tell(each.job, each.record) for each in hit))
