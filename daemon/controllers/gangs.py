"""Marking the gangs that have started, and evicting those that never reached their minimum.

A deletion may land long after it was sent, so none is sent while the gang could still become whole.
First every running member is marked as abandoned, and no leader places more of such a gang. They
are deleted once the watch shows all those marks, with no member on its way to a node.
"""

import asyncio
from collections.abc import Awaitable, Iterable

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.binding.requeues import requeues_for
from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube import eviction, gangs
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.gang import STARTED
from podyard.model.pod import Pod
from podyard.scheduler.values.expired_gang import ExpiredGang
from podyard.scheduler.values.gang_status import GangStatus
from podyard.tasks import Tasks, to_tick, until

log = Log(__name__)

INCOMPLETE = "GangIncomplete"

_REVIEW_SECONDS = 0.5
_RETRY_SECONDS = 5.0
_MARKS = 3  # the mark is lost only if all that have it go while nobody leads
_AT_ONCE = 64

EXPIRED = Counter("podyard_gang_lapses", "Gangs that stayed short for too long.", ["result"])


class GangController(Component):
    """Makes the writes that the scheduler's timing of degraded gangs calls for."""

    def __init__(self, context: DaemonContext, notices: Notices) -> None:
        self._context, self._notices, self._view = context, notices, context.scheduler.view
        self._changed: set[GangStatus] = set()
        self._ending: set[GangStatus] = set()  # those for which calls are under way
        self._told: set[str] = set()  # the UIDs of the members that know what is not honoured
        self._leading = False
        self._tasks = Tasks()
        context.pods.subscribe(self._pod_changed, self._pod_changed)
        context.scheduler.on_gang_expired = self._gang_expired

    async def lead(self) -> None:
        """Keep the marks of started gangs until the term ends."""
        self._leading, self._changed = True, set(self._view.gang_of.values())
        try:
            await (asyncio.Future() if self._context.settings.dry_run else self._keep_marks())
        finally:
            self._leading = False
            self._tasks.cancel()
            self._ending.clear()

    def metrics(self) -> Iterable[Metric]:
        """Yield how many gangs are degraded."""
        text = "Gangs of which some members run, but fewer than the minimum."
        yield GaugeMetricFamily("podyard_short_gangs", text, len(self._view.degraded_gangs))

    def _pod_changed(self, pod: Pod) -> None:
        gang = self._view.gang_of.get(pod.uid) or (pod.gang and self._view.gang(pod.gang.key))
        if gang and self._leading:
            self._changed.add(gang)
        if not (gang and pod.uid in gang.members):
            self._told.discard(pod.uid)

    def _gang_expired(self, expired: ExpiredGang) -> None:
        gang = self._view.gang(expired.key)
        members, unmarked, message = expired.members, expired.unmarked, expired.message
        if expired.is_news:
            EXPIRED.labels("evicted" if expired.evict else "left running").inc()
            log.warning("a gang is incomplete", gang=expired.key, evicting=expired.evict)
            once = f"{INCOMPLETE}:{max(pod.uid for pod in members)}:{len(members)}"
            self._notices.post("unschedulable", INCOMPLETE, message, members[0], once=once)
        may_write = not self._context.settings.dry_run
        if gang and expired.evict and may_write and gang not in self._ending:
            self._ending.add(gang)
            step = (
                self._abandon(gang, unmarked, message)
                if unmarked
                else self._evict(members, message)
            )
            self._tasks.start(self._take_step(gang, unmarked or members, step))

    async def _take_step(
        self, gang: GangStatus, pods: list[Pod], step: Awaitable[ApiError | None]
    ) -> None:
        """Take the step, and keep others back until the watch has had time to show it."""
        try:
            if error := await step:
                log.warning("cannot evict an incomplete gang", gang=gang.key, error=error)
                text = f"The members of gang {gang.name} could not be evicted: {error}"
                once = f"not evicted:{pods[0].uid}"
                self._notices.post("error", INCOMPLETE, text, pods[0], once=once)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                await until(lambda: gang.running.get(pods[-1].uid) is not pods[-1], _RETRY_SECONDS)
        finally:
            self._ending.discard(gang)

    async def _abandon(self, gang: GangStatus, pods: list[Pod], message: str) -> ApiError | None:
        """Mark the members as abandoned, unless one could not be evicted."""
        api, targets = self._context.api, [Target.of(pod) for pod in pods]
        errors = await self._eviction(pods, message).dry_run(targets)
        error = next(iter(eviction.refusals(targets, errors).values()), None)
        if error or gang.started or not self._context.may_act:
            return error
        return await _first_error(gangs.mark_abandoned(api, pod) for pod in targets)

    async def _evict(self, members: list[Pod], message: str) -> ApiError | None:
        targets = [Target.of(pod) for pod in members]
        errors = await self._eviction(members, message).carry_out(targets)
        error = next(iter(eviction.refusals(targets, errors).values()), None)
        for pod in [] if error else members:
            self._context.record_event(pod, "Warning", INCOMPLETE, message)
        return error

    def _eviction(self, members: list[Pod], message: str) -> eviction.Eviction:
        requeues = requeues_for(self._view, members, lambda _: message)
        api, name = self._context.api, self._context.settings.scheduler_name
        return eviction.Eviction(api, name, message, INCOMPLETE, requeues)

    async def _keep_marks(self) -> None:
        """Mark started gangs, so that a later leader can tell them from ones that never were."""
        context = self._context
        while True:
            await asyncio.sleep(to_tick(_REVIEW_SECONDS))
            if not self._changed:
                continue
            changed, self._changed = self._changed, set()
            for gang in changed:
                self._report_ignored(gang)
            pods = [pod for gang in changed for pod in self._to_mark(gang)]
            if error := await _first_error(
                gangs.mark_started(context.api, Target.of(p)) for p in pods
            ):
                if error.status:  # the watches report an outage
                    log.warning("cannot mark a gang as started", error=error)
                self._changed |= changed
                await asyncio.sleep(_RETRY_SECONDS)

    def _report_ignored(self, gang: GangStatus) -> None:
        if message := gang.ignored:
            for pod in (*gang.waiting.values(), *(gang.running.values() if gang.is_ours else ())):
                if pod.uid not in self._told:
                    self._told.add(pod.uid)
                    self._context.record_event(pod, "Warning", "GangFieldIgnored", message)

    def _to_mark(self, gang: GangStatus) -> list[Pod]:
        if not (gang.started and gang.is_ours):
            return []
        unmarked = [pod for pod in gang.running.values() if STARTED not in pod.annotations]
        unmarked.sort(key=lambda pod: pod.uid)
        return unmarked[: max(_MARKS - (len(gang.running) - len(unmarked)), 0)]


async def _first_error(calls: Iterable[Awaitable[None]]) -> ApiError | None:
    """Make all the calls, and return the first error. A pod that has gone by itself is none."""
    errors: list[ApiError] = []
    remaining = iter(calls)

    async def make_calls() -> None:
        for call in remaining:
            try:
                await call
            except ApiError as error:
                errors.append(error)

    await asyncio.gather(*(make_calls() for _ in range(_AT_ONCE)))
    return next((error for error in errors if not error.outdated), None)
