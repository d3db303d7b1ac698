"""Elects the leader with a Lease.

No two clocks are compared. A leader trusts itself for `renewDeadline` from the moment that it sent
a renewal. A standby takes over after it has seen no change for the longer `duration`.
"""

import asyncio
import math
import secrets
import socket
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from podyard.daemon.leader.leadership import Leadership, LeaseHandover, StuckRecord
from podyard.errors import BadInput
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.lease import Lease, LeaseClient, micro_time
from podyard.logs import Log
from podyard.settings.schema import Settings
from podyard.tasks import wait_for_event

log = Log(__name__)

ADDRESS = "podyard/address"
PAUSED = "podyard/paused"
RELEASED_CLEAN = "podyard/released-clean"  # its value is LeaseHandover.seen
STUCK_BINDS = "podyard/stuck-binds"  # a StuckRecord, as JSON

_BETWEEN_STEP_DOWNS = 300.0  # seconds, in case the standby cannot take the Lease


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # it counts a suspended machine's time too


def _handover(lease: Lease) -> LeaseHandover:
    try:
        return LeaseHandover(True, int(lease.metadata.annotations[RELEASED_CLEAN]))
    except (KeyError, ValueError):
        return LeaseHandover(False)


def _stuck_record(lease: Lease) -> StuckRecord:
    try:
        record = msgspec.json.decode(lease.metadata.annotations[STUCK_BINDS], type=StuckRecord)
    except (KeyError, ValueError):
        return StuckRecord()
    return record if record.term == lease.spec.lease_transitions else StuckRecord()


class Election(Leadership):
    """Leads while it holds the Lease, whose annotations carry state to the next leader."""

    def __init__(self, settings: Settings, api: Api, address: str, led_before: bool) -> None:
        """Prepare to stand.

        If there has been a leader (`led_before`), a missing Lease was deleted.
        """
        super().__init__()
        self._led_before = led_before
        self._timing = settings.lease
        self._timeout = settings.lease.renew_deadline / 2  # so a second try can still be in time
        self._client = LeaseClient(api, settings.lease.namespace, settings.scheduler_name)
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._address = address
        self._lease: Lease | None = None
        self._deleted = False
        self._changed_at, self._valid_until = _now(), 0.0
        self._stepped_down_at = -math.inf
        self._changed = asyncio.Event()
        self._writing = asyncio.Lock()

    @property
    def valid(self) -> bool:
        """Return whether our last renewal still holds."""
        return self.leading and _now() < self._valid_until

    async def acquire(self) -> None:
        """Watch the Lease, and take it once it is free or has expired."""
        informer = self._client.informer()
        informer.subscribe(self._saw, self._saw_deleted)
        watching = asyncio.create_task(informer.run())
        try:
            await informer.synced.wait()
            if self._wait_left() > 0 and self._lease:
                log.info("standing by", leader=self._lease.spec.holder_identity)
            while not self.leading:
                wait = self._wait_left()
                defers = self.gives_way and _now() < self._changed_at + 2 * self._timing.duration
                if wait <= 0 and (defers or not await self._take()):
                    wait = self._timing.renew_every / 2
                await wait_for_event(self._changed, max(wait, 0))
        finally:
            watching.cancel()

    async def hold(self) -> None:
        """Keep renewing the Lease, until another supervisor has taken it or is to."""
        wait: float = self._timing.renew_every
        while self.leading:
            await asyncio.sleep(wait)
            if self.gives_way and _now() > self._stepped_down_at + _BETWEEN_STEP_DOWNS:
                self._stepped_down_at = _now()
                log.warning("our watches keep failing, so a standby is to lead")
                await self.release(LeaseHandover(clean=False))
                return
            try:
                await self._renew({})
                wait = self._timing.renew_every
            except ApiError as error:
                if self.leading and wait == self._timing.renew_every:
                    log.warning("cannot renew the Lease", error=error)
                wait = max(self._timing.renew_every / 4, min(error.retry_after, 1.0))

    async def release(self, handover: LeaseHandover) -> None:
        """Give up the Lease, and note on it whether a bind may still be in flight."""
        self._valid_until = 0.0
        annotations = {
            ADDRESS: None,
            RELEASED_CLEAN: str(handover.seen) if handover.clean else None,
        }
        try:
            await self._write_as_holder({"holderIdentity": ""}, annotations)
            log.info("released the Lease", clean=handover.clean)
        except ApiError as error:
            log.warning("cannot release the Lease, so it will expire", error=error)
        self.leading = False

    async def set_paused(self, paused: bool) -> None:
        """Record the pause on the Lease."""
        await self._renew({PAUSED: "true" if paused else None})

    async def record_stuck(self, record: StuckRecord) -> None:
        """Write the record on the Lease, for this term only."""
        term = self._lease.spec.lease_transitions if self._lease else -1
        text = msgspec.json.encode(msgspec.structs.replace(record, term=term)).decode()
        await self._renew({STUCK_BINDS: text if record.pods or record.namespaces else None})

    def _wait_left(self) -> float:
        spec = self._lease.spec if self._lease else None
        if spec is None and self._led_before:  # its holder may be alive, and write it again
            return self._changed_at + self._timing.duration - _now()
        if spec is None or spec.holder_identity in ("", self._identity):
            return 0.0
        return self._changed_at + (spec.lease_duration_seconds or self._timing.duration) - _now()

    async def _take(self) -> bool:
        before, deleted, sent = self._lease, self._deleted, _now()
        spec = {
            **self._held(),
            "acquireTime": micro_time(),
            "leaseTransitions": before.spec.lease_transitions + 1 if before else 0,
        }
        try:
            await self._write(
                spec, {ADDRESS: self._address, RELEASED_CLEAN: None, STUCK_BINDS: None}
            )
        except ApiError as error:
            if error.status == 404 and (before is None or self._deleted):
                raise BadInput(f"lease.namespace: {error}") from None
            self._deleted |= error.status == 404
            if not error.outdated:
                log.warning("cannot take the Lease", error=error)
            return False
        self.handover = _handover(before) if before else LeaseHandover(clean=not self._led_before)
        self.inherited = _stuck_record(before) if before and not deleted else StuckRecord()
        self._valid_until = sent + self._timing.renew_deadline
        self.leading = True
        return True

    async def _renew(self, annotations: Mapping[str, str | None]) -> None:
        sent = _now()
        await self._write_as_holder(self._held(), {ADDRESS: self._address, **annotations})
        self._valid_until = sent + self._timing.renew_deadline
        self._notify()

    async def _write_as_holder(
        self, spec: Mapping[str, Any], annotations: Mapping[str, str | None]
    ) -> None:
        async with self._writing:
            if not self.leading:
                raise ApiError(409, "this supervisor no longer leads")
            try:
                await self._write(spec, annotations)
            except ApiError as error:
                if not error.outdated:
                    raise
                # A lost reply or a person's edit also outdates our copy, so look who holds it.
                await self._reread()
                if not self.leading:
                    raise
                await self._write(spec, annotations)

    async def _reread(self) -> None:
        try:
            lease = await self._client.get(self._timeout)
        except ApiError as error:
            if error.status != 404:
                raise
            # Someone else may have led in the meantime, unless our last renewal still holds.
            self._deleted, self.leading = True, self.valid
        else:
            self._saw(lease)
            self.leading = lease.spec.holder_identity == self._identity

    async def _write(self, spec: Mapping[str, Any], annotations: Mapping[str, str | None]) -> None:
        known = None if self._deleted else self._lease
        if known is None and self.paused:
            annotations = {PAUSED: "true", **annotations}
        self._saw(await self._client.write(known, spec, annotations, self._timeout))

    def _held(self) -> dict[str, Any]:
        return {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self._timing.duration),
            "renewTime": micro_time(),
        }

    def _saw(self, lease: Lease) -> None:
        if self._lease and self._lease.uid == lease.uid and self._lease.version >= lease.version:
            return
        renewed = self._lease is not None
        self._lease, self._deleted, self._changed_at = lease, False, _now()
        annotations = lease.metadata.annotations
        self.paused = PAUSED in annotations
        by_another = lease.spec.holder_identity not in ("", self._identity)
        self.leader_address = annotations.get(ADDRESS) if by_another else None
        self.leader_alive = by_another and renewed
        self._changed.set()
        self._notify()

    def _saw_deleted(self, _: Lease) -> None:
        """Note the deletion.

        The holder may be about to write the Lease again, so the usual wait still applies.
        """
        self._deleted = True
