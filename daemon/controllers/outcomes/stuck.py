"""Decides when a monitored pod is stuck, and when it no longer is.

Pods are reviewed in passes, so one that is healthy costs nothing as it changes. A pass is left out
if nothing has changed and nothing is due.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress

from msgspec.structs import replace

from podyard.daemon.controllers.outcomes.diagnosis import Diagnosis
from podyard.daemon.controllers.outcomes.known_nodes import KnownNodes
from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import TaskFailed, Work, ref
from podyard.history.checkpoint import Watched
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.outcome import STUCK, PodOutcome, has_ended, troubled
from podyard.model.pod import Pod
from podyard.model.trouble import CRASH_LOOP, NOT_SET_UP, Trouble
from podyard.tasks import FairSlots, Tasks, in_steps
from podyard.workers.tasks.alive import DELETE_STUCK, READ_LOGS
from podyard.workers.tasks.setup_events import READ_SETUP_EVENTS, SetupQuery

log = Log(__name__)

_TASKS_AT_ONCE = 8
_TASKS_PER_NAMESPACE = 4  # so that one whose calls hang leaves slots for the rest
_LOG_TIMEOUT = 10.0
_QUIET_SETUP = 60.0  # a healthy setup may take this long, and writes no event
_EVENT_LIFETIME = 3600.0  # the API server's default
# The kubelet goes back and forth between these while one cause lasts.
_SAME_CAUSE = {"ErrImagePull": "ImagePullBackOff", "RunContainerError": CRASH_LOOP}


def review_seconds(stuck_after: float) -> float:
    """Return the time between two passes."""
    return min(max(stuck_after / 10, 0.1), 30.0)


def _may_lack_events(pod: Pod) -> bool:
    """Return whether a healthy pod of its age may have none: not yet, or no longer."""
    return bool(pod.started and not _QUIET_SETUP <= time.time() - pod.started <= _EVENT_LIFETIME)


class StuckPods(Component):
    """Marks pods whose trouble lasts for `stuckAfter`, and deletes them if the settings ask."""

    def __init__(
        self, context: DaemonContext, monitor: Monitor, notices: Notices, known_nodes: KnownNodes
    ) -> None:
        self._known_nodes = known_nodes
        self._context, self._monitor, self._notices = context, monitor, notices
        self._settings = context.settings.monitor
        self._last_crash: dict[str, float] = {}
        self._diagnosis = Diagnosis(context.scheduler.view)
        self._busy: set[str] = set()  # pods with a task under way
        self._reading: set[str] = set()  # namespaces whose events are being read
        self._log_slots = FairSlots(_TASKS_AT_ONCE, _TASKS_PER_NAMESPACE)
        self._deletion_slots = FairSlots(_TASKS_AT_ONCE // 2, _TASKS_PER_NAMESPACE // 2)
        # Apart from those, which must stay free to tell waiters while the workers are away.
        self._event_slots = asyncio.Semaphore(_TASKS_AT_ONCE)
        self._tasks = Tasks()
        context.pods.subscribe(self._pod_changed, lambda pod: self._forget(pod.uid))
        self._changes = 0
        for informer in (context.pods, context.nodes):
            informer.subscribe(self._count_change, self._count_change)

    async def lead(self) -> None:
        """Review the monitored pods whenever something has changed or is due."""
        reviewed, due = None, 0.0
        try:
            while True:
                await asyncio.sleep(review_seconds(self._settings.stuck_after))
                if reviewed != (revision := self._revision()) or time.time() >= due:
                    reviewed, due = revision, await self._review_all()
        finally:
            self._tasks.cancel()
            self._busy.clear()
            self._reading.clear()

    def _count_change(self, _: object) -> None:
        self._changes += 1

    def _forget(self, uid: str) -> None:
        self._last_crash.pop(uid, None)
        self._diagnosis.forget(uid)

    def _pod_changed(self, pod: Pod) -> None:
        if not pod.needs_node:
            self._diagnosis.forget(pod.uid)
        watched = self._monitor.watched.get(pod.uid)
        if watched and watched.trouble and self._monitor.leading and not has_ended(pod):
            self._review(pod, watched)

    def _revision(self) -> Hashable:
        view, monitor = self._context.scheduler.view, self._monitor
        return self._changes, view.objects_revision, len(monitor.watched), monitor.caught_up

    async def _review_all(self) -> float:
        """Review every monitored pod, and return the time by which another pass is needed."""
        context, watched = self._context, self._monitor.watched
        due = math.inf
        not_set_up: dict[str, list[Pod]] = defaultdict(list)
        self._diagnosis.begin_pass()
        async for uid in in_steps(list(watched)):
            if context.pods.problem or context.nodes.problem:
                return 0.0
            pod, entry = context.pods.items.get(uid), watched.get(uid)
            if not (pod and entry) or has_ended(pod):
                continue
            self._review(pod, entry)
            if entry.trouble == NOT_SET_UP.reason and self._is_overdue(entry):
                not_set_up[pod.namespace].append(pod)
            elif entry.stuck and uid not in self._busy and self._may_delete(pod):
                self._busy.add(uid)
                self._diagnosis.note_deletion(pod)
                self._tasks.start(self._delete(pod))
            due = min(due, self._next_review(pod, entry))
        for namespace in not_set_up.keys() - self._reading:
            self._reading.add(namespace)
            self._tasks.start(self._review_setup(namespace, not_set_up[namespace]))
        return due

    def _is_overdue(self, watched: Watched) -> bool:
        return time.time() - watched.trouble_since >= self._settings.stuck_after

    def _next_review(self, pod: Pod, watched: Watched) -> float:
        """Return when to review the pod again.

        Only unbound pods come in thousands, so any other trouble is reviewed in every pass.
        """
        if watched.stuck and self._settings.delete_stuck:
            return 0.0
        if watched.trouble and not pod.node:
            return math.inf if watched.stuck else watched.trouble_since + self._settings.stuck_after
        return 0.0 if watched.trouble else math.inf

    def _review(self, pod: Pod, watched: Watched) -> None:
        if watched.stuck and not watched.trouble:
            return
        trouble, now = self._diagnosis.of(pod), time.time()
        cause = self._cause(pod, trouble, now)
        if cause != watched.trouble:
            watched.trouble, watched.trouble_since = cause, now if cause else 0.0
            watched.stuck = None
            self._monitor.note_change(pod.uid)
        elif watched.stuck:
            if not trouble:
                watched.stuck = None
                self._monitor.note_change(pod.uid)
        elif trouble and self._is_overdue(watched) and pod.uid not in self._busy:
            if trouble is NOT_SET_UP:  # only its events can tell
                return
            self._busy.add(pod.uid)
            self._tasks.start(self._mark_stuck(pod, trouble, cause))

    async def _review_setup(self, namespace: str, pods: list[Pod]) -> None:
        """Tell from their events which of these pods cannot be set up, and which are only slow."""
        work = Work(SetupQuery(namespace, frozenset(pod.uid for pod in pods)))
        try:
            async with self._event_slots:
                events = await self._context.dispatcher.do(READ_SETUP_EVENTS, work)
        except TaskFailed:
            return
        finally:
            self._reading.discard(namespace)
        if events.error:
            message = f"Cannot tell a pod that cannot be set up from a slow pull: {events.error}"
            self._notices.post("error", "EventsUnreadable", message, once="events-unreadable")
            return
        self._notices.rearm("events-unreadable")
        for pod in pods:
            watched = self._monitor.watched.get(pod.uid)
            if not watched or watched.trouble != NOT_SET_UP.reason:
                continue
            trouble = events.failures.get(pod.uid, NOT_SET_UP)
            if pod.uid in events.progressing:
                watched.trouble_since, watched.stuck = time.time(), None
            elif trouble is NOT_SET_UP and _may_lack_events(pod):
                watched.trouble_since = time.time()
            elif watched.stuck and watched.stuck.reason == trouble.reason:
                continue
            else:
                watched.stuck = troubled(pod, STUCK, trouble, self._monitor.is_ours(pod))
            self._monitor.note_change(pod.uid)

    def _cause(self, pod: Pod, trouble: Trouble | None, now: float) -> str:
        """Return the kind of trouble whose duration counts.

        A restart is part of a crash loop, until the container has stayed up for a good while.
        """
        if trouble is None:
            recent = now - self._last_crash.get(pod.uid, 0) < self._settings.stuck_after
            return CRASH_LOOP if recent else ""
        cause = _SAME_CAUSE.get(trouble.reason, trouble.reason)
        if cause == CRASH_LOOP:
            self._last_crash[pod.uid] = now
        return cause

    async def _mark_stuck(self, pod: Pod, trouble: Trouble, cause: str) -> None:
        try:
            stuck = troubled(pod, STUCK, trouble, self._monitor.is_ours(pod))
            if stuck.wants_logs:
                stuck = await self._with_logs(pod, stuck)
        finally:
            self._busy.discard(pod.uid)
        watched, current = self._monitor.watched.get(pod.uid), self._context.pods.items.get(pod.uid)
        if watched and current and watched.trouble == cause and self._diagnosis.of(current):
            watched.stuck = stuck
            self._monitor.note_change(pod.uid)

    async def _with_logs(self, pod: Pod, stuck: PodOutcome) -> PodOutcome:
        dispatcher = self._context.dispatcher
        async with self._log_slots.one(pod.namespace):
            if dispatcher.workers and not dispatcher.problem:
                with suppress(TimeoutError, TaskFailed):
                    async with asyncio.timeout(_LOG_TIMEOUT):
                        return await dispatcher.do(READ_LOGS, Work(stuck, [ref(pod)]))
        return replace(stuck, logs_error=dispatcher.problem or "no worker collected it in time")

    def _may_delete(self, pod: Pod) -> bool:
        """Return whether the pod is stuck for good. Waiting on it gives no right to delete it."""
        context, watched = self._context, self._monitor.watched.get(pod.uid)
        wanted = self._settings.delete_stuck and not context.settings.dry_run and context.may_act
        if not (wanted and watched and watched.stuck and self._monitor.is_ours(pod)):
            return False
        if pod.needs_node and not self._known_nodes.is_restored:  # its node may only be away
            return False
        if not watched.trouble:  # its files were not staged, unless it got past waiting for them
            return bool(pod.awaits_stdin or (pod.trouble and pod.trouble.deletable))
        trouble = self._diagnosis.of(pod)
        return trouble is not None and trouble.deletable

    async def _delete(self, pod: Pod) -> None:
        work = Work(Target.of(pod), [ref(pod)])

        def recheck(_: object) -> Work[Target]:
            if not self._may_delete(pod):
                raise TaskFailed("no longer wanted")
            return work

        try:
            async with self._deletion_slots.one(pod.namespace):
                error = await self._context.dispatcher.do(DELETE_STUCK, recheck(None), recheck)
        except TaskFailed:
            return
        finally:
            self._busy.discard(pod.uid)
        if error:
            message = f"Cannot delete the stuck pod: {error}"
            self._notices.post("error", "DeleteFailed", message, pod, once=f"undeleted:{pod.uid}")
        else:
            log.info("asked to delete a stuck pod", pod=pod.full_name)
