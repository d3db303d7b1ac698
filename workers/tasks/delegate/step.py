"""Takes the next step of one Job's handover, as its record dictates. A step is safe to repeat.

A send is recorded before it is made. So a refusal counts only if the record then shows that one
send alone, and otherwise the same replica is asked again.
"""

import time
from functools import cache
from typing import TYPE_CHECKING

from podyard.errors import PodyardError
from podyard.kube.api import Api
from podyard.model.meta import Value
from podyard.peers import event
from podyard.peers.replica import ReplicaClient, SendStatus
from podyard.settings.delegation import LONGEST_TIMEOUT, DelegationSettings, Replica, Service
from podyard.settings.schema import ApiSettings
from podyard.workers.task import Task, WorkerContext
from podyard.workers.tasks.delegate import copies, withdrawal
from podyard.workers.tasks.delegate.job import (
    ConcurrentChange,
    HandoverRecord,
    HandoverStage,
    LiveJob,
)

if TYPE_CHECKING:
    from podyard.workers.tasks.delegate.capacity import RemoteCapacity

_clients: dict[tuple[str, str], ReplicaClient] = {}  # by service and replica; they cache tokens


class Step(Value, frozen=True):
    """Asks for the next step of one Job's handover."""

    service: str
    name: str
    uid: str
    resting: tuple[str, ...]  # the replicas that are backed off
    withdraw: bool  # its pods have waited too long
    told: bool  # its pods' waiters know where it went


class StepResult(Value, frozen=True):
    """Reports the record after a step, and any failure of a replica."""

    record: HandoverRecord | None  # None if the Job is gone
    failure: str = ""  # why the replica below should be backed off
    replica: str = ""


def overdue(record: HandoverRecord, settings: DelegationSettings) -> bool:
    """Return whether whoever got the Job's id may have forgotten it by now."""
    return time.time() - record.since > settings.remember_for


class _ReplicaFailed(Exception):
    def __init__(self, replica: str, why: object) -> None:
        super().__init__(str(why))
        self.replica = replica


class _Handover:
    def __init__(
        self, settings: DelegationSettings, service: Service, step: Step, live: LiveJob
    ) -> None:
        self._settings, self._service, self._step, self._live = settings, service, step, live

    @property
    def _record(self) -> HandoverRecord:
        return self._live.job.record

    async def advance(self) -> None:
        """Take the step that the record's stage calls for."""
        live = self._live
        match self._record.stage:
            case HandoverStage.HERE:
                if self._step.withdraw and await self._worth_withdrawing():
                    await withdrawal.begin(live)
            case HandoverStage.HOLDING:
                await withdrawal.hold(live)
            case HandoverStage.STAYING:
                pass
            case _ if not live.job.suspended:  # by hand
                await live.abandon(HandoverStage.STAYING)
            case HandoverStage.SUSPENDING:
                await withdrawal.confirm(live)
            case HandoverStage.SENDING:
                await self._offer()
            case HandoverStage.STARTING:
                await self._start_copy()
            case HandoverStage.DELEGATED if self._step.told:
                await self._close()

    def _choices(self) -> list[Replica]:
        besides = (*self._record.refused, *self._step.resting)
        choices = self._settings.choices(self._service, self._record.visited, besides)
        text = event.of_job(self._live.manifest())
        if text is None:
            return [replica for replica in choices if replica.type == "kubernetes"]
        size = len(event.wrap(text, self._settings.cluster_id).encode())
        return choices if size <= event.MAX_BYTES else []

    def _recorded_replica(self) -> Replica:
        if replica := self._service.replica(self._record.replica):
            return replica
        raise _ReplicaFailed(self._record.replica, "it is no longer in the settings")

    async def _worth_withdrawing(self) -> bool:
        """Return whether some replica may take the Job.

        Withdrawal costs the pods their place in the scheduling queue, so it is not done for
        clusters that are full.
        """
        for replica in self._choices():
            if replica.type != "kubernetes":
                return True
            try:
                async with self._api_of(replica) as api:
                    if await _capacity_of(replica.name).admit(api, self._copy_for(replica)):
                        return True
            except PodyardError as error:
                raise _ReplicaFailed(replica.name, error) from None
        return False

    async def _offer(self) -> None:
        if self._record.sends:
            if not overdue(self._record, self._settings):
                await self._send(self._recorded_replica())
        elif not (choices := self._choices()):
            await self._live.abandon(HandoverStage.HERE)
        elif choices[0].type == "kubernetes":
            await self._make_copy(choices[0])
        else:
            await self._send(choices[0])

    async def _send(self, replica: Replica) -> None:
        live, settings, before = self._live, self._settings, self._record
        client = _clients.setdefault(
            (self._service.name, replica.name),
            ReplicaClient(replica, self._service.name, settings.timeout),
        )
        try:
            credentials = await client.credentials()
        except PodyardError as error:
            if not before.sends:
                await self._refused_by(replica)
            raise _ReplicaFailed(replica.name, error) from None
        wrapped = event.wrap(event.of_job(live.manifest()) or "", settings.cluster_id)
        since = before.since if before.sends else int(time.time())
        await live.update_record(replica=replica.name, sends=before.sends + 1, since=since)
        via = (*before.visited, settings.cluster_id)
        verdict, why = await client.send(credentials, wrapped, live.job.uid, via)
        if verdict is SendStatus.TAKEN:
            await self._taken_by(replica)
        elif verdict is SendStatus.LOOP:
            await self._refused_by(replica)
        else:
            if verdict is SendStatus.REFUSED and not before.sends:
                await self._refused_by(replica)
            raise _ReplicaFailed(replica.name, why)

    async def _make_copy(self, replica: Replica) -> None:
        copy = self._copy_for(replica)
        try:
            async with self._api_of(replica) as api:
                made = await LiveJob.read(api, copy["metadata"]["namespace"], self._live.job.uid)
                if not made and await _capacity_of(replica.name).admit(api, copy):
                    made = await copies.create(api, copy)
        except PodyardError as error:
            await self._refused_by(replica)  # a copy that may have been made is never started
            raise _ReplicaFailed(replica.name, error) from None
        if made:
            await self._live.update_record(
                stage=HandoverStage.STARTING, replica=replica.name, copy=made.job.uid
            )
            await self._start_copy()
        else:
            await self._refused_by(replica)

    async def _start_copy(self) -> None:
        replica, job = self._recorded_replica(), self._live.job
        try:
            async with self._api_of(replica) as api:
                await copies.start(
                    api, replica.namespace or job.namespace, job.uid, job.record.copy
                )
        except PodyardError as error:
            raise _ReplicaFailed(replica.name, error) from None
        await self._taken_by(replica)

    async def _taken_by(self, replica: Replica) -> None:
        now = int(time.time())
        await self._live.update_record(
            stage=HandoverStage.DELEGATED, replica=replica.name, sends=0, since=now
        )

    async def _refused_by(self, replica: Replica) -> None:
        refused = (*self._record.refused, replica.name)
        await self._live.update_record(refused=refused, replica="", sends=0, since=0)

    async def _close(self) -> None:
        """Delete a delegated Job, unless its sender named it and may send it again."""
        if not self._record.named or overdue(self._record, self._settings):
            await self._live.delete()
        elif self._record.attempt:
            await self._live.update_record(attempt="", pods=())

    def _copy_for(self, replica: Replica) -> event.Json:
        return copies.copy_of(self._live, replica, self._settings.cluster_id)

    def _api_of(self, replica: Replica) -> Api:
        return Api(replica.kubeconfig, replica.context, ApiSettings(timeout=self._settings.timeout))


@cache
def _capacity_of(_replica: str) -> "RemoteCapacity":
    # It is imported late, since loading NumPy would delay a worker's first bind.
    from podyard.workers.tasks.delegate.capacity import RemoteCapacity

    return RemoteCapacity()


async def _take_step(context: WorkerContext, step: Step) -> StepResult:
    settings = context.settings.delegation
    service = settings.service(step.service)
    live = service and await LiveJob.read(context.api, service.namespace, step.name)
    if not (service and live) or live.job.uid != step.uid or live.job.terminating:
        return StepResult(None)
    try:
        await _Handover(settings, service, step, live).advance()
    except _ReplicaFailed as failed:
        return StepResult(live.job.record, str(failed), failed.replica)
    except ConcurrentChange:
        pass
    return StepResult(live.job.record)


# A token, a send, a new token and a second send may each take the whole timeout.
DELEGATE = Task(
    "delegate",
    "delegate",
    _take_step,
    Step,
    StepResult,
    deadline=5 * LONGEST_TIMEOUT,
    stopped_by_pause=True,
)
