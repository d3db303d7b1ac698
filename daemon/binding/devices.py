"""The stage that writes a pod's devices into its ResourceClaims, and frees those that no pod needs.

The API server would accept one device in two claims, so this is what rules that out:

1. The devices are first announced in an annotation, in the write that adds the finalizer.
2. The allocation is written only to a version of the claim that shows that announcement, and only
   while no other claim has, or announces, the same devices.

So whichever leader sent a write that may still land, the watch shows its devices. They are free
again once the announcement is withdrawn, since that moves the claim past the write's version.

Each claim is reconciled from its latest state, so a restart needs no records.
"""

import asyncio
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.binding.claim_writer import ClaimWriter
from podyard.daemon.binding.cycle import Attempt, BindingCycle, Stage
from podyard.daemon.binding.takeover import Takeover, with_retries
from podyard.kube import claims
from podyard.kube.claims import Write
from podyard.kube.errors import ApiError
from podyard.kube.watch import newest_version
from podyard.logs import Log
from podyard.model.devices.claims import ClaimKey, Consumer, Intent, ResourceClaim
from podyard.model.devices.classes import DeviceClass
from podyard.model.devices.requests import ClaimSpec
from podyard.model.kinds import RESOURCE_CLAIMS
from podyard.model.pod import Pod
from podyard.scheduler.values.allocation import Allocation, DeviceGrant
from podyard.scheduler.values.devices import Availability, Lingering
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.unschedulable import WAITING_FOR_CLAIM, Unschedulable
from podyard.tasks import until, wait_for_event

log = Log(__name__)

_REVIEW_GAP, _REVIEW_SECONDS = 0.005, 0.5  # the least and the most between two reviews
_CLAIMS_AT_ONCE = 200
_CONTROLLERS_TURN = 2.0  # Kubernetes frees the claims of pods that have ended, as a rule by then
_CLEARING_PATIENCE = 10.0
_WRITE_PATIENCE = 120.0
_BINDING_TIMEOUT = 600.0  # for binding conditions, as in kube-scheduler
_RETRY_SECONDS = 5.0

WAITS = Counter("podyard_device_waits", "Waits for devices, by how they ended.", ["result"])


@dataclass(slots=True)
class _Wait:
    since: float
    asked: set[ClaimKey] = field(default_factory=set)  # a write that lists the pod has been sent
    blocked_since: float | None = None
    on_conditions: bool = False
    result: str = "abandoned"  # how it ended, for the metric


class DevicesStage(Stage):
    """Has each pod's claims allocated and reserved, and waits for their binding conditions."""

    def __init__(self, cycle: BindingCycle, takeover: Takeover) -> None:
        super().__init__(cycle)
        self._takeover, self._watches = takeover, self._context.devices
        self._devices, self._claims = self._view.devices, self._view.objects(ResourceClaim)
        self._waits: dict[str, _Wait] = {}  # by the pod's UID
        self._changed: dict[ClaimKey, None] = {}  # the claims to reconcile, in order
        self._later: dict[ClaimKey, float] = {}  # and those to reconcile at some time
        self._blocked: set[ClaimKey] = set()  # those that wait for others to be cleared
        self._due = asyncio.Event()
        self._writer = ClaimWriter(cycle, self._write_failed, self._due)
        self._leading = False
        self._watches.claims.subscribe(self._claim_changed, self._claim_changed)
        cycle.on_ended.append(self._allocation_ended)
        self._context.pods.subscribe(self._pod_changed, self._pod_changed)

    def applies(self, allocation: Allocation) -> bool:
        """Return whether the pod has claims, or its status names one that it no longer needs."""
        pod = allocation.pod
        if pod.devices is None or pod.uid in self._view.extender_pods:
            return False
        return bool(pod.devices.extended_claim) or self._needs_claims(allocation)

    def start(self, attempt: Attempt) -> None:
        """Have the next review write the attempt's claims."""
        self._waits[attempt.pod.uid] = _Wait(time.monotonic())
        if self._needs_claims(attempt.allocation) and not attempt.allocation.device_grants:
            self._give_up(attempt, "moved", "Its devices went while its place was being planned.")
            return
        self._scheduler.make_revocable(attempt.pod.uid)
        self._mark(grant.key for grant in attempt.allocation.device_grants)
        self._settle(attempt)

    def forget(self, attempt: Attempt) -> None:
        """Count how the wait has ended."""
        WAITS.labels(self._waits.pop(attempt.pod.uid).result).inc()
        self._writer.forget(attempt.pod.uid)

    def _allocation_ended(self, allocation: Allocation) -> None:
        """Have the claims of an allocation that has ended, in whatever stage, looked at."""
        if allocation.grants:
            self._mark(grant.key for grant in allocation.device_grants)

    def metrics(self) -> Iterable[Metric]:
        """Yield how many pods wait for their devices."""
        text = "Pods that hold room until their devices are allocated and ready."
        yield GaugeMetricFamily("podyard_device_waits_in_flight", text, len(self.attempts))

    async def lead(self) -> None:
        """Catch up with all that the last leader announced, and then reconcile each change."""
        context, informer = self._context, self._watches.claims
        await self._watches.wanted.wait()
        while not (self._devices.in_use and self._watches.current):
            await wait_for_event(self._due, _REVIEW_SECONDS)
        newest = await with_retries(lambda: newest_version(context.api, RESOURCE_CLAIMS))
        while not await until(lambda: informer.version >= newest, _RETRY_SECONDS):
            log.warning("allocating no devices until the watch of claims has caught up")
        self._leading, swept = True, 0.0
        try:
            self._mark(self._claims)
            self._mark(g.key for a in self.attempts.values() for g in a.allocation.device_grants)
            while True:
                if not self._changed:
                    await wait_for_event(self._due, _REVIEW_SECONDS if self._has_timers else None)
                await asyncio.sleep(_REVIEW_GAP)
                if not (context.may_act and self._watches.current):
                    self._hold_on()
                    await asyncio.sleep(_REVIEW_SECONDS)
                    continue
                if time.monotonic() >= swept + _REVIEW_SECONDS:
                    swept = time.monotonic()
                    self._sweep(swept)
                self._review()
        finally:
            self._leading = False
            for records in (self._changed, self._later, self._blocked, self._writer):
                records.clear()
            for lingering in list(self._view.objects(Lingering).values()):
                self._scheduler.forget(lingering)

    # When to look

    @property
    def _has_timers(self) -> bool:
        return bool(self.attempts or self._later)

    def _mark(self, keys: Iterable[ClaimKey]) -> None:
        if self._leading:
            self._changed.update(dict.fromkeys(keys))
        self._due.set()

    def _claim_changed(self, claim: ResourceClaim) -> None:
        self._mark([claim.key, *(() if claim.written else self._blocked)])
        lingering = self._view.objects(Lingering).get(claim.key)
        if lingering and not (claim.key in self._claims and claim.written == lingering.uses):
            self._scheduler.forget(lingering)
        if claim.key not in self._claims:
            self._writer.forget(claim.key)

    def _pod_changed(self, pod: Pod) -> None:
        if pod.devices is None or not self._devices.in_use:
            return
        named = ((pod.namespace, entry.claim) for entry in pod.devices.claims)
        self._mark([*self._devices.reserved_for(pod.uid), *filter(self._claims.get, named)])
        attempt = self._cycle.attempts.get(pod.uid)
        if attempt is None or pod.uid in self._view.extender_pods:
            return
        if not self._has_passed(attempt):
            self._settle(attempt)
        elif pod.devices.extended_claim != _extended(attempt)[0]:  # by a late write
            self._cycle.fail(attempt, cause="claim changed")

    def _hold_on(self) -> None:
        """Keep the time for which nothing may be written from counting against the pods."""
        for wait in self._waits.values():
            wait.since, wait.blocked_since = time.monotonic(), None

    def _sweep(self, now: float) -> None:
        self._mark([*self._blocked, *(key for key, due in self._later.items() if due <= now)])
        for uid, attempt in list(self.attempts.items()):
            if (wait := self._waits.get(uid)) is None:
                continue
            patience = _BINDING_TIMEOUT if wait.on_conditions else _WRITE_PATIENCE
            if now > wait.since + patience:
                self._give_up(attempt, "timeout", f"Its devices were not ready in {patience:g} s.")
            else:
                self._settle(attempt)

    def _review(self) -> None:
        for key in [key for key, _ in zip(self._changed, range(_CLAIMS_AT_ONCE), strict=False)]:
            del self._changed[key]
            granted = self._devices.granted(key)
            attempts = {a: granted[uid] for uid in granted if (a := self._cycle.attempts.get(uid))}
            with self._cycle.guarding(attempts):
                self._reconcile(key, attempts)
        self._writer.flush()

    # One claim

    def _reconcile(self, key: ClaimKey, attempts: dict[Attempt, DeviceGrant]) -> None:
        claim = self._claims.get(key)
        self._blocked.discard(key)
        for attempt, grant in attempts.items():
            if self._has_passed(attempt) and not _is_carried_out(claim, attempt, grant):
                self._cycle.fail(attempt, cause="claim changed")
        version = claim.version if claim else 0
        if not self._writer.is_out(key, version):
            write = self._tidying(claim, attempts) if claim else None
            wanting = {a: grant for a, grant in attempts.items() if a.stage is self}
            if write := write or (self._granting(claim, wanting) if wanting else None):
                self._writer.post(key, version, write)
        if claim is None:
            self._later.pop(key, None)
        for attempt in attempts:
            self._settle(attempt)

    def _tidying(self, claim: ResourceClaim, attempts: dict[Attempt, DeviceGrant]) -> Write | None:
        """Return the write that takes from the claim what no pod needs, if it is time for one."""
        # What an earlier attempt left may be undone by a late write, so a new one cannot keep it.
        new = {a.pod.uid for a in attempts if not self._has_asked(a, claim.key)}
        stale = {
            each.uid
            for each in claim.reserved_for
            if each.uid in new or self._devices.has_left(each.uid, claim)
        }
        staying = [each for each in claim.reserved_for if each.uid not in stale]
        write = None
        if not staying and self._devices.is_abandoned(claim):
            write = claims.clear(claim)
        elif stale:
            write = claims.reserve(claim, staying)
        elif claim.intent and not (claim.allocation or claim.terminating or attempts):
            # That is safe whoever announced it, and a claim's owner must not keep devices this way.
            write = claims.withdraw(claim)
        now, pending = time.monotonic(), self._view.pending
        if write is None:
            self._later.pop(claim.key, None)
            return None
        if any(map(self._takeover.is_resetting, stale)):  # its Binding may still land
            self._later[claim.key] = now + _REVIEW_SECONDS
            return None
        waited_for = attempts or self._blocked or not pending.keys().isdisjoint(stale)
        if now < self._later.setdefault(claim.key, now + (0 if waited_for else _CONTROLLERS_TURN)):
            return None
        del self._later[claim.key]
        return write

    def _granting(
        self, claim: ResourceClaim | None, wanting: dict[Attempt, DeviceGrant]
    ) -> Write | None:
        """Return the next write for the attempts that wait for the claim, or fail them."""
        first, grant = next(iter(wanting.items()))
        uses = claim.allocation.uses if claim and claim.allocation else grant.allocation.uses
        if (
            claim
            and claim.allocation
            and self._devices.is_abandoned(claim)
            and claim.key in self._later
        ):
            return None  # it is about to be cleared
        for attempt, each in wanting.items():
            if problem := _why_unusable(claim, attempt.pod, each, uses):
                self._give_up(attempt, "failed", f'ResourceClaim "{each.claim}" {problem}.')
        listed = claim.reserved_for if claim else ()
        uids = {consumer.uid for consumer in listed}
        unlisted = [a for a in wanting if a.stage is self and a.pod.uid not in uids]
        if not unlisted:
            return None
        allocation = None
        if not (claim and claim.allocation):
            if first.stage is not self or not self._may_write(first, grant):
                self._mark([grant.key] if first.stage is not self else [])
                # Two claims that each announce the other's devices would wait for each other.
                return claims.withdraw(claim) if claim and claim.written not in ((), uses) else None
            intent = Intent(self._context.settings.scheduler_name, first.pod.uid, uses)
            if claim is None:
                return claims.create_extended(first.pod, grant.claim, grant.spec, intent)
            if claim.intent != intent or not claim.protected:
                return claims.announce(claim, intent)
            classes = self._view.objects(DeviceClass)
            allocation = claims.allocation_for(
                claim, grant.allocation, self._devices.device, lambda name: classes.get(("", name))
            )
        for attempt in unlisted:
            self._waits[attempt.pod.uid].asked.add(grant.key)
        joining = [Consumer("pods", attempt.pod.name, attempt.pod.uid) for attempt in unlisted]
        return claims.reserve(claim, [*listed, *joining], allocation)

    def _may_write(self, attempt: Attempt, grant: DeviceGrant) -> bool:
        """Return whether no other claim lists the devices. If one will go on doing so, fail."""
        availability, wait = self._devices.availability(grant), self._waits[attempt.pod.uid]
        if availability is Availability.FREE:
            return True
        now = time.monotonic()
        if availability is Availability.CLEARING:
            if wait.blocked_since is None:
                wait.blocked_since = now
                for key in self._later:  # the controller has lost its turn
                    self._later[key] = min(self._later[key], now + _REVIEW_SECONDS)
            if now < wait.blocked_since + _CLEARING_PATIENCE:
                self._blocked.add(grant.key)
                return False
            for claim in self._devices.in_the_way(grant):
                log.warning("a claim keeps its devices", claim=f"{claim.namespace}/{claim.name}")
                self._scheduler.observe(Lingering(*claim.key, claim.version, claim.written))
        self._place_again(attempt, "A device that it was to have is taken or gone")
        return False

    def _write_failed(self, key: Hashable, error: ApiError | None) -> None:
        """Fail the attempts that the write was for. `key` is a claim's, or else a pod's UID."""
        uids = [key] if isinstance(key, str) else list(self._devices.granted(key))  # type: ignore[arg-type]
        for attempt in filter(None, map(self.attempts.get, uids)):
            if error and not self._cycle.waits_out(attempt, error):
                message = f"Its devices could not be allocated: {error}."
                self._give_up(attempt, "failed", message, error)
        if isinstance(key, tuple):
            if error and not uids:
                log.warning("cannot free a claim's devices", claim="/".join(key), error=error)
            self._later[key] = time.monotonic() + (_REVIEW_SECONDS if uids else _RETRY_SECONDS)
        self._due.set()

    # One pod

    def _needs_claims(self, allocation: Allocation) -> bool:
        needs, node = allocation.pod.shape.devices, self._view.nodes.get(allocation.node)
        if needs is None or node is None:
            return needs is not None
        return bool(needs.claims) or not all(node.reported(b.resource) for b in needs.backed)

    def _has_passed(self, attempt: Attempt) -> bool:
        stages = self._cycle.stages
        return attempt.stage in stages[stages.index(self) + 1 :] if self in stages else False

    def _has_asked(self, attempt: Attempt, key: ClaimKey) -> bool:
        wait = self._waits.get(attempt.pod.uid)
        return key in wait.asked if wait else self._has_passed(attempt)

    def _settle(self, attempt: Attempt) -> None:
        """Advance the attempt if all its claims are ready, and the pod's status is true."""
        if attempt.stage is not self or not (self._leading and self._context.may_act):
            return
        uid, grants = attempt.pod.uid, attempt.allocation.device_grants
        wait, pod = self._waits[uid], self._view.pending[uid]
        if not all(
            grant.key in wait.asked and _is_carried_out(self._claims.get(grant.key), attempt, grant)
            for grant in grants
        ):
            return
        name, spec = _extended(attempt)
        found = [self._claims[grant.key] for grant in grants]
        if failed := [condition for claim in found for condition in claim.failed]:
            message = f"A device on {attempt.node} could not be made ready: {failed[0]}."
            self._give_up(attempt, "failed", message, avoid_node=attempt.node)
        elif pod.devices and pod.devices.extended_claim != name:
            if not self._writer.is_out(uid, pod.version):
                self._writer.post(uid, pod.version, claims.name_extended(pod, name, spec))
                self._due.set()
        elif any(
            not g.joins and self._devices.availability(g) is Availability.TAKEN for g in grants
        ):
            self._place_again(attempt, "A device that it was to have is taken or gone")
        elif not self._scheduler.still_allowed(uid):
            self._place_again(attempt, f"Node {attempt.node} no longer suits the pod")
        elif awaited := [condition for claim in found for condition in claim.awaited]:
            if not wait.on_conditions:
                wait.on_conditions = True
                message = f"Holding room on {attempt.node} until its devices report {awaited[0]}."
                self._context.record_event(pod, "Normal", "BindingConditionsPending", message)
        else:
            wait.result = "allocated"
            self._cycle.advance(attempt)

    def _place_again(self, attempt: Attempt, why: str) -> None:
        self._waits[attempt.pod.uid].result = "moved"
        message = f"{why}; the pod will be placed again."
        self._context.record_event(attempt.pod, "Warning", "BindReset", message)
        self._cycle.fail(attempt)

    def _give_up(
        self,
        attempt: Attempt,
        result: str,
        message: str,
        error: ApiError | None = None,
        avoid_node: str = "",
    ) -> None:
        if attempt.stage is self:  # another member's failure may have ended it
            self._waits[attempt.pod.uid].result = result
            log.warning("devices not allocated", pod=attempt.pod.full_name, why=message)
            self._context.record_event(attempt.pod, "Warning", "DeviceAllocationFailed", message)
            why, wait = Unschedulable(WAITING_FOR_CLAIM, message), error.retry_after if error else 0
            self._cycle.fail(attempt, Failure(why, at_least=wait, avoid_node=avoid_node))


def _is_carried_out(claim: ResourceClaim | None, attempt: Attempt, grant: DeviceGrant) -> bool:
    if not (claim and claim.allocation and claim.allocation.uses == grant.allocation.uses):
        return False
    return any(consumer.uid == attempt.pod.uid for consumer in claim.reserved_for)


def _why_unusable(
    claim: ResourceClaim | None, pod: Pod, grant: DeviceGrant, uses: object
) -> str | None:
    if claim is None:
        return "has been deleted" if grant.entry else None
    if claim.terminating:
        return "is being deleted"
    if claim.spec != grant.spec or not (
        grant.entry or (claim.owner and claim.owner.uid == pod.uid)
    ):
        return "has been replaced"
    return None if uses == grant.allocation.uses else "has been given other devices"


def _extended(attempt: Attempt) -> tuple[str, ClaimSpec]:
    """Return the name and spec of the claim for the pod's extended resources, if it needs one."""
    grants = attempt.allocation.device_grants
    return next(((g.claim, g.spec) for g in grants if not g.entry), ("", ClaimSpec()))
