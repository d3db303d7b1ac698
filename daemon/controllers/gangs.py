"""Timing gangs that are short, and ending those that never reached their minimum.

A deletion may land long after it was sent, so none is sent while the gang could still become whole.
First every running member is marked as abandoned, and no leader places more of such a gang. They
are deleted once the watch shows all those marks, with no member on its way to a node.
"""

import asyncio
import time
from collections.abc import Awaitable, Iterable

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube import eviction, gangs
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.gang import STARTED
from podyard.model.pod import Pod
from podyard.scheduler.state.gangs import Gang
from podyard.tasks import Tasks, to_tick, until

log = Log(__name__)

INCOMPLETE = "GangIncomplete"

_REVIEW_SECONDS = 0.5
_RETRY_SECONDS = 5.0
_MARKS = 3  # the mark is lost only if all that have it go while nobody leads
_AT_ONCE = 64

LAPSES = Counter("podyard_gang_lapses", "Gangs that stayed short for too long.", ["result"])


class GangController(Component):
    def __init__(self, context: DaemonContext, notices: Notices) -> None:
        self._context, self._notices, self._gangs = context, notices, context.scheduler.gangs
        self._settings = context.settings.gang
        self._changed: set[Gang] = set()
        self._ending: set[Gang] = set()  # those for which calls are under way
        self._leading = False
        self._tasks = Tasks()
        context.pods.subscribe(self._pod_changed, self._pod_changed)

    async def lead(self) -> None:
        self._leading, self._changed = True, set(self._gangs.of_pod.values())
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_time())
                if not self._context.settings.dry_run:
                    group.create_task(self._keep_marks())
        finally:
            self._leading = False
            self._tasks.cancel()
            self._ending.clear()
            self._gangs.stand_down()

    def metrics(self) -> Iterable[Metric]:
        text = "Gangs of which some members run, but fewer than the minimum."
        yield GaugeMetricFamily("podyard_short_gangs", text, len(self._gangs.degraded))

    def _pod_changed(self, pod: Pod) -> None:
        if pod.gang and self._leading and (gang := self._gangs.named(pod.gang.key)):
            self._changed.add(gang)

    async def _keep_time(self) -> None:
        """Time counts only while we may bind, so an outage or a pause costs a gang nothing."""
        short_for: dict[Gang, float] = {}
        while True:
            began = time.monotonic()
            await asyncio.sleep(to_tick(_REVIEW_SECONDS))
            if not self._context.may_act:
                continue
            step = min(time.monotonic() - began, 2 * _REVIEW_SECONDS)
            short = [gang for gang in self._gangs.degraded.values() if gang.degraded]
            short_for = {gang: short_for.get(gang, -step) + step for gang in short}
            for gang in short:
                on_their_way = len(gang.present) > len(gang.running)
                due = gang.abandoned or short_for[gang] >= self._settings.complete_within
                if due and not on_their_way and gang not in self._ending:
                    short_for[gang] = 0  # if it cannot be marked, that is tried again after as long
                    self._time_is_up(gang)

    def _time_is_up(self, gang: Gang) -> None:
        members = list(gang.running.values())
        evicting = gang.abandoned or (self._settings.evict_partial and not gang.started)
        message = (
            f"Gang {gang.name} has {gang.bound} of the {gang.minimum} members that it needs, "
            "and gang.completeWithin has passed. "
        ) + ("Its members are evicted." if evicting else "Room is no longer kept for it.")
        if not gang.expired:
            self._gangs.expire(gang)
            LAPSES.labels("evicted" if evicting else "left running").inc()
            log.warning("a gang is incomplete", gang=gang.key, evicting=evicting)
            once = f"{INCOMPLETE}:{max(pod.uid for pod in members)}:{len(members)}"
            self._notices.post("unschedulable", INCOMPLETE, message, members[0], once=once)
        if evicting and not self._context.settings.dry_run:
            self._ending.add(gang)
            unmarked = [pod for pod in members if pod.uid not in gang.marked]
            step = self._abandon(gang, unmarked) if unmarked else self._evict(members, message)
            self._tasks.start(self._see_through(gang, unmarked or members, step))
        self._context.changed.set()

    async def _see_through(
        self, gang: Gang, pods: list[Pod], step: Awaitable[ApiError | None]
    ) -> None:
        """No other step is taken for the gang until the watch has had time to show this one."""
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

    async def _abandon(self, gang: Gang, pods: list[Pod]) -> ApiError | None:
        """A gang that we could not evict is left unmarked, and so may still become whole."""
        api, targets = self._context.api, [Target.of(pod) for pod in pods]
        error = await _first_error(eviction.rehearse(api, pod) for pod in targets)
        if error or gang.started or not self._context.may_act:
            return error
        return await _first_error(gangs.mark_abandoned(api, pod) for pod in targets)

    async def _evict(self, members: list[Pod], message: str) -> ApiError | None:
        api, targets = self._context.api, [Target.of(pod) for pod in members]
        error = await _first_error(eviction.evict(api, pod, message, INCOMPLETE) for pod in targets)
        for pod in [] if error else members:
            self._context.record_event(pod, "Warning", INCOMPLETE, message)
        return error

    async def _keep_marks(self) -> None:
        """So that a later leader can tell a gang that lost members from one that never had them."""
        context = self._context
        while True:
            await asyncio.sleep(to_tick(_REVIEW_SECONDS))
            if not self._changed:
                continue
            changed, self._changed = self._changed, set()
            pods = [pod for gang in changed for pod in self._to_mark(gang)]
            if error := await _first_error(
                gangs.mark_started(context.api, Target.of(p)) for p in pods
            ):
                if error.status:  # the watches report an outage
                    log.warning("cannot mark a gang as started", error=error)
                self._changed |= changed
                await asyncio.sleep(_RETRY_SECONDS)

    def _to_mark(self, gang: Gang) -> list[Pod]:
        if not (gang.started and gang.is_ours):
            return []
        unmarked = [pod for pod in gang.running.values() if STARTED not in pod.annotations]
        unmarked.sort(key=lambda pod: pod.uid)
        return unmarked[: max(_MARKS - (len(gang.running) - len(unmarked)), 0)]


async def _first_error(calls: Iterable[Awaitable[None]]) -> ApiError | None:
    """All are made. A pod that has gone by itself is no failure."""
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
