"""Ends the deadlock of gangs that each have a part of their pods when a ResourceQuota is spent.

The oldest that could then be completed is chosen, and the others give way. Their Jobs are suspended
until it has its members: deleting the pods would not do, since a Job replaces them at once. Pods of
other controllers can only be deleted. An annotation on each suspended Job names the chosen gang, so
that any leader resumes it.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterable
from typing import NamedTuple

from podyard.daemon.binding.requeues import requeues_for
from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube import eviction, gangs
from podyard.kube.errors import ApiError
from podyard.kube.informer import OptionalInformer
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.gang import GAVE_WAY
from podyard.model.job import Job
from podyard.model.pod import Pod
from podyard.model.quota import LIMITS, ResourceQuota
from podyard.scheduler.values.gang_status import GangStatus
from podyard.tasks import to_tick

log = Log(__name__)

GAVE_WAY_REASON = "GangGaveWay"

_REVIEW_SECONDS = 1.0
_LEAST_PATIENCE = 90.0  # a controller may wait a minute before it tries a refused pod again


class _Incomplete(NamedTuple):
    """A gang of which no member has a node, and whose controllers have yet to create some."""

    gang: GangStatus
    pods: list[Pod]
    lacking: int

    @property
    def rank(self) -> tuple[int, float, str]:
        first = self.pods[0]
        # Ages are whole seconds. A version would not settle a tie, since every write changes it.
        return -first.priority, first.workload.submitted, self.gang.key


class QuotaDeadlocks(Component):
    """Makes gangs give way to one of their namespace, and resumes their Jobs afterwards."""

    def __init__(self, context: DaemonContext, quotas: OptionalInformer[ResourceQuota]) -> None:
        self._context, self._view, self._quotas = context, context.scheduler.view, quotas
        self._suspended: dict[str, Job] = {}  # by UID: the Jobs that have given way
        self._since: dict[str, float] = {}  # by key: when each gang was first seen incomplete
        self._chosen_at: dict[str, float] = {}  # by key: those that others have given way to
        self._prompted: dict[str, int] = {}  # by key: the quotas' version when it last was
        context.jobs.subscribe(self._job_changed, self._job_gone)

    def _job_changed(self, job: Job) -> None:
        if GAVE_WAY in job.annotations:
            self._suspended[job.uid] = job
        else:
            self._job_gone(job)

    def _job_gone(self, job: Job) -> None:
        self._suspended.pop(job.uid, None)

    async def lead(self) -> None:
        """Review the namespaces that have a quota, or a Job that has given way."""
        self._since, self._chosen_at = {}, {}
        while not self._context.settings.dry_run:
            await asyncio.sleep(to_tick(_REVIEW_SECONDS))
            is_current = self._context.may_act and not self._quotas.is_behind
            if is_current and (self._quotas.items or self._suspended):
                await self._review()

    async def _review(self) -> None:
        quotas: dict[str, list[ResourceQuota]] = defaultdict(list)
        # Nobody gives way for a quota that may have changed, or that may not count their pods.
        for quota in () if self._quotas.missing else self._quotas.items.values():
            if not quota.is_scoped:
                quotas[quota.namespace].append(quota)
        found: dict[str, list[_Incomplete]] = defaultdict(list)
        for gang in set(self._view.gang_of.values()):
            if gang.namespace in quotas and (incomplete := _incomplete(gang)):
                found[gang.namespace].append(incomplete)
        now, keys = time.monotonic(), [each.gang.key for some in found.values() for each in some]
        for job in self._suspended.values():
            self._chosen_at.setdefault(job.annotations[GAVE_WAY], now)
        self._since = {key: self._since.get(key, now) for key in keys}
        self._chosen_at = {key: self._chosen_at[key] for key in keys if key in self._chosen_at}
        self._prompted = {key: self._prompted[key] for key in keys if key in self._prompted}
        done = [job for job in self._suspended.values() if not self._is_awaited(job)]
        await asyncio.gather(
            *(self._write(gangs.resume(self._context.api, job)) for job in done),
            *(self._settle(some, quotas[namespace]) for namespace, some in found.items()),
        )

    def _is_awaited(self, job: Job) -> bool:
        key = job.annotations[GAVE_WAY]
        return job.suspend and key.startswith(f"{job.namespace}/") and self._has_its_turn(key)

    def _has_its_turn(self, key: str) -> bool:
        patience = max(self._context.settings.gang.complete_within, _LEAST_PATIENCE)
        return key in self._chosen_at and time.monotonic() - self._chosen_at[key] < patience

    async def _settle(self, incomplete: list[_Incomplete], quotas: list[ResourceQuota]) -> None:
        """Take the next step for the incomplete gangs of one namespace."""
        chosen = next((each for each in incomplete if self._has_its_turn(each.gang.key)), None)
        is_new = chosen is None
        if not (chosen := chosen or self._choose(incomplete, quotas)):
            return
        key, message = (
            chosen.gang.key,
            (
                f"Its gang gave way to gang {chosen.gang.name}, "
                "because the namespace's ResourceQuota is too small for both."
            ),
        )
        if is_new:
            log.warning("gangs are deadlocked on a quota", chosen=key, gangs=len(incomplete))
            self._chosen_at[key] = time.monotonic()
        if not self._fits(chosen, [], quotas):
            others = (each for each in incomplete if each is not chosen)
            await asyncio.gather(*(self._give_way(each, key, message, is_new) for each in others))
        elif self._prompted.get(key) != (version := max(quota.version for quota in quotas)):
            self._prompted[key] = version
            for job in self._jobs_of(chosen.pods):
                await self._write(gangs.prompt(self._context.api, job))

    def _choose(self, all_: list[_Incomplete], quotas: list[ResourceQuota]) -> _Incomplete | None:
        """Return the gang to complete. One that has had its turn in vain is not chosen again."""
        due = time.monotonic() - self._context.settings.gang.complete_within
        stalled = [each for each in all_ if self._since[each.gang.key] <= due]
        for each in sorted(stalled, key=lambda each: each.rank) if len(all_) > 1 else ():
            others = [pod for other in all_ if other is not each for pod in other.pods]
            is_fresh = each.gang.key not in self._chosen_at and not each.pods[0].workload.hold
            if is_fresh and not self._fits(each, [], quotas) and self._fits(each, others, quotas):
                return each
        return None

    def _fits(self, gang: _Incomplete, gone: list[Pod], quotas: list[ResourceQuota]) -> bool:
        """Return whether its missing members could be created once those pods had gone."""
        newest = max(gang.pods, key=lambda pod: pod.version)  # the next is most likely like it
        cost = Counter({name: amount * gang.lacking for name, amount in newest.shape.requests})
        cost.subtract(requests_of(gone))
        return all(quota.allows(self._with_limits(cost, quota)) for quota in quotas)

    def _with_limits(self, requests: Counter[str], quota: ResourceQuota) -> dict[str, int]:
        """Add limits, which are not decoded, in the ratio that the namespace's pods have."""
        cost = dict(requests)
        if limited := [key for key in quota.left if key.startswith(LIMITS)]:
            pods = self._context.pods.items.values()
            total = requests_of(
                p for p in pods if p.namespace == quota.namespace and not p.finished
            )
            for key in limited:
                name = key.removeprefix(LIMITS)
                cost[key] = requests[name] * quota.used[key] // max(total[name], 1)
        return cost

    async def _give_way(self, gang: _Incomplete, to: str, message: str, may_delete: bool) -> None:
        context, refused = self._context, set[str]()
        for job in self._jobs_of(gang.pods):
            if not job.suspend and not await self._write(gangs.give_way(context.api, job, to)):
                refused.add(job.uid)
            elif not job.suspend:
                context.record_event(gang.pods[0], "Warning", GAVE_WAY_REASON, message)
        owners = zip(gang.pods, map(self._view.job_of, gang.pods), strict=True)
        pods = [pod for pod, owner in owners if owner is None or owner.uid in refused]
        if pods and may_delete and _incomplete(gang.gang):
            name, targets = context.settings.scheduler_name, [Target.of(pod) for pod in pods]
            requeues = requeues_for(self._view, pods, lambda _: message)
            evict = eviction.Eviction(context.api, name, message, GAVE_WAY_REASON, requeues)
            errors = eviction.refusals(targets, await evict.dry_run(targets))
            for error in list(errors.values())[:1]:
                log.warning("a gang cannot give way", gang=gang.gang.key, error=error)
            if not errors:
                await evict.carry_out(targets)

    def _jobs_of(self, pods: list[Pod]) -> Iterable[Job]:
        return {job.uid: job for job in map(self._view.job_of, pods) if job}.values()

    async def _write(self, call: Awaitable[None]) -> bool:
        """Make the call, and return False if it is refused for good. Others are made again."""
        try:
            await call
        except ApiError as error:
            if not (error.outdated or error.transient):
                log.debug("cannot write a Job", error=error)
                return False
        return True


def requests_of(pods: Iterable[Pod]) -> Counter[str]:
    """Return the sum of the pods' requests."""
    total: Counter[str] = Counter()
    for shape, count in Counter(pod.shape for pod in pods).items():
        total.update({name: amount * count for name, amount in shape.requests})
    return total


def _incomplete(gang: GangStatus) -> _Incomplete | None:
    minimum, pods = gang.placeable_minimum, list(gang.waiting.values())
    if gang.present or not (pods and isinstance(minimum, int) and all(p.controller for p in pods)):
        return None  # nothing would create a pod with no controller again
    lacking = gang.missing(minimum) - len(pods)
    return _Incomplete(gang, pods, lacking) if lacking > 0 else None
