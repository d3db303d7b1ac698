"""Follows the monitored pods to their ends, across restarts and changes of leader.

A pod's outcome comes from the first state in which it had ended. The stored version never passes an
outcome that is not saved, so whatever a leader fails to save, the next one sees again.
"""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from msgspec.structs import replace
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.broker.connection import RedisDown
from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.controllers.outcomes.recorder import Recorder, UnsavedOutcome
from podyard.daemon.controllers.outcomes.replay import replay
from podyard.daemon.core.context import Component, DaemonContext
from podyard.errors import Unreachable
from podyard.history import checkpoint, outcomes
from podyard.history.checkpoint import Watched
from podyard.kube.watch import WatchEvent
from podyard.logs import Log
from podyard.model import outcome as model
from podyard.model.outcome import PodOutcome, has_ended
from podyard.model.pod import Pod
from podyard.model.trouble import Trouble
from podyard.tasks import in_steps, to_tick, until

log = Log(__name__)

_CHECKPOINT_SECONDS = 0.5
_TIDY_SECONDS = 5.0


@dataclass(slots=True, eq=False)
class Waiter:
    """Represents one caller who waits for a pod's outcome."""

    record: UnsavedOutcome | None  # set once the pod has ended
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Monitor(Component):
    """Gives each monitored pod its outcome, and keeps the checkpoint in Redis."""

    def __init__(self, context: DaemonContext, notices: Notices) -> None:
        self._context, self._notices = context, notices
        self._waiters: dict[str, set[Waiter]] = {}
        self.leading = False
        self._begin_term()
        context.pods.subscribe(self._pod_changed, self._pod_gone)
        context.pods.on_recovery(self._end_vanished_pods)

    def _begin_term(self) -> None:
        self.watched: dict[str, Watched] = {}
        self.recorder = Recorder(self._context, lambda uid: self._changes.update({uid: None}))
        self.caught_up = False  # with the ends that came before this term
        self._ended: set[str] = set()  # pods that still exist, and need no other outcome
        self._ended_meanwhile: set[str] = set()  # those given one before we caught up
        self._changes: dict[str, Watched | None] = {}  # not yet in the checkpoint
        self._stored_version = self._stopped_at = 0

    def is_ours(self, pod: Pod) -> bool:
        """Return whether the pod is monitored without a waiter.

        Only such a pod has its log read, or is deleted.
        """
        settings = self._context.settings
        return pod.scheduler == settings.scheduler_name or settings.monitor.selects(pod.labels)

    @contextmanager
    def waiter(self, uid: str) -> Iterator[Waiter]:
        """Register a waiter for a pod, for as long as the context is entered."""
        waiter = Waiter(self.recorder.unsaved.get(uid))
        self._waiters.setdefault(uid, set()).add(waiter)
        try:
            yield waiter
        finally:
            self._waiters[uid].remove(waiter)
            if not self._waiters[uid]:
                del self._waiters[uid]

    def follows(self, pod: Pod) -> bool:
        """Return whether the pod has yet to end, and is monitored or about to be."""
        return pod.uid in self.watched or (self.is_ours(pod) and not has_ended(pod))

    def follow(self, pod: Pod) -> None:
        """Monitor the pod from now on.

        One that has ended gets its outcome, even if it once had one.
        """
        if has_ended(pod):
            self._ended.add(pod.uid)
            self._conclude(pod)
        elif pod.uid not in self.watched and pod.uid not in self._ended:
            watched = Watched(pod.namespace, pod.name, pod.version)
            self.watched[pod.uid] = self._changes[pod.uid] = watched

    def note_change(self, uid: str) -> None:
        """Checkpoint a changed entry of `watched`, and announce the pod if it is stuck."""
        watched = self._changes[uid] = self.watched[uid]
        if stuck := watched.stuck:
            subject = self._notices.subject(uid)
            self._post(stuck, once=f"stuck:{subject}:{watched.trouble or stuck.reason}")
            self._notify_waiters(uid)

    def mark_stuck(self, pod: Pod, reason: str, message: str) -> None:
        """Mark a pod as stuck until it ends, for a cause that its status does not show."""
        current = self._context.pods.items.get(pod.uid)
        if current is None or has_ended(current):
            return
        self.follow(current)
        watched = self.watched.get(pod.uid)
        if watched and not (watched.stuck and watched.stuck.reason == reason):
            stuck = model.troubled(current, model.STUCK, Trouble(reason, message), may_read=True)
            watched.trouble, watched.stuck = "", stuck
            self.note_change(pod.uid)

    async def mark_delegated(self, pod: Pod, where: str, message: str) -> None:
        """Give a pod the outcome `delegated`.

        Return once that is saved, after which the pod may be deleted.
        """
        outcome = replace(model.about(pod, model.DELEGATED), delegated_to=where, message=message)
        recorder = self.recorder
        if pod.uid in self._context.pods.items:
            self._ended.add(pod.uid)
        self._end(outcome, pod.version)
        while not await until(lambda: pod.uid not in recorder.unsaved, 0.5):
            if not self.leading or recorder is not self.recorder:
                raise Unreachable("this supervisor no longer leads")

    async def lead(self) -> None:
        """Catch up from the last leader's checkpoint, and then keep saving outcomes."""
        self._begin_term()
        self.leading = True
        # Which of the pods that have ended still need an outcome, the checkpoint will tell.
        ended = [p for p in self._context.pods.items.values() if has_ended(p) and self.is_ours(p)]
        self._ended.update(pod.uid for pod in ended)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self.recorder.run())
                await self._catch_up(ended)
                del ended
                await self._keep_checkpointing()
        finally:
            self.leading, self._stopped_at = False, self._context.pods.version
            for uid in self._waiters:
                self._notify_waiters(uid)

    async def finish(self) -> None:
        """Save what is left, and write a last checkpoint."""
        saving = asyncio.create_task(self.recorder.run())
        try:
            await until(lambda: not self.recorder.unsaved, 1.5)
        finally:
            saving.cancel()
        if self.caught_up:
            with suppress(RedisDown):
                await self._checkpoint()

    def metrics(self) -> Iterable[Metric]:
        """Yield the numbers of waiters, stuck pods and unsaved outcomes."""
        stuck = sum(watched.stuck is not None for watched in self.watched.values())
        for name, text, value in (
            ("waiters", "Callers who wait for a pod.", sum(map(len, self._waiters.values()))),
            ("stuck_pods", "Monitored pods that are stuck.", stuck),
            ("unsaved_outcomes", "Outcomes not yet in Redis.", len(self.recorder.unsaved)),
        ):
            yield GaugeMetricFamily(f"podyard_{name}", text, value)

    # What the watch shows

    def _pod_changed(self, pod: Pod) -> None:
        if not self.leading:
            return
        uid = pod.uid
        if uid not in self._ended and (
            uid in self.watched or uid in self._waiters or self.is_ours(pod)
        ):
            self.follow(pod)

    def _pod_gone(self, pod: Pod) -> None:
        self._pod_changed(pod)
        if self.leading and pod.uid in self.watched and pod.uid not in self._ended:
            self._conclude(pod)
        self._ended.discard(pod.uid)

    def _end_vanished_pods(self) -> None:
        """End the monitored pods that are gone.

        Our informer may be behind the last leader's, so a pod's absence counts only past its
        version.
        """
        if self.leading and self.caught_up:
            pods = self._context.pods
            for uid in self.watched.keys() - pods.items.keys():
                if (watched := self.watched[uid]).version <= pods.version:
                    self._end(model.end_not_seen(watched, uid), watched.version)

    def _conclude(self, pod: Pod) -> None:
        watched = self.watched.get(pod.uid)
        outcome = model.outcome_of(pod, self.is_ours(pod), watched.stuck if watched else None)
        self._end(outcome, pod.version)

    def _end(self, outcome: PodOutcome, version: int) -> None:
        uid = outcome.uid
        record = self.recorder.add(outcome, version)
        was_watched = self.watched.pop(uid, None)
        if not self.caught_up:
            self._ended_meanwhile.add(uid)
        if outcome.outcome == model.FAILED or (
            was_watched and outcome.reason == model.END_NOT_SEEN
        ):
            self._post(outcome, once=f"ended:{uid}")
        for waiter in self._waiters.get(uid, ()):
            waiter.record = waiter.record or record
        self._notify_waiters(uid)

    def _notify_waiters(self, uid: str) -> None:
        for waiter in self._waiters.get(uid, ()):
            waiter.changed.set()

    def _post(self, outcome: PodOutcome, once: str) -> None:
        message = outcome.message or f"The pod is {outcome.outcome}."
        self._notices.post("badPod", outcome.reason or "", message, outcome, once=once)

    # The checkpoint

    async def _catch_up(self, ended: list[Pod]) -> None:
        pods = self._context.pods
        async for uid in in_steps(list(pods.items)):
            if pod := pods.items.get(uid):
                self._pod_changed(pod)
        saved_until, stored = await self._read_checkpoint()
        self._stored_version = saved_until
        async for uid, entry in in_steps(stored.items()):
            if uid in self._ended_meanwhile:
                continue
            known, pod = self.watched.get(uid), pods.items.get(uid)
            if known and not (known.trouble or known.stuck or entry.trouble or entry.stuck):
                self._changes.pop(uid, None)  # ours says the same, and shares the pod's strings
            elif not (known and known.stuck):
                self.watched[uid] = entry
                self._changes.pop(uid, None)
                self._notify_waiters(uid)
            if pod and has_ended(pod) and uid not in self._ended:
                ended.append(pod)
                self._ended.add(uid)

        def see(pod: Pod) -> None:
            is_new = has_ended(pod) and pod.uid not in self._ended_meanwhile
            if is_new and (pod.uid in self.watched or self.is_ours(pod)):
                self._conclude(pod)

        def replayed(event: WatchEvent[Pod]) -> None:
            if event.item:
                see(event.item)

        if saved_until and not await replay(self._context.api, saved_until, pods.version, replayed):
            log.warning("the API server no longer has the changes since the last checkpoint")
        async for pod in in_steps(ended):
            if pod.version > saved_until or pod.uid in self.watched:
                see(pod)
        self.caught_up = True
        self._ended_meanwhile.clear()
        self._end_vanished_pods()
        log.info("monitoring", pods=len(self.watched), resumed_from=saved_until)

    async def _read_checkpoint(self) -> tuple[int, dict[str, Watched]]:
        while True:
            with suppress(RedisDown):
                return await self._context.broker.run(checkpoint.read)
            self._drop_overflow()
            await asyncio.sleep(_CHECKPOINT_SECONDS)

    async def _keep_checkpointing(self) -> None:
        context, settings = self._context, self._context.settings.monitor
        tidied = 0.0
        while True:
            self._drop_overflow()
            tidy = time.monotonic() - tidied > _TIDY_SECONDS
            moved = self._changes or context.pods.version > self._stored_version
            if (moved or tidy) and not context.dispatcher.problem:
                with suppress(RedisDown):
                    await self._checkpoint()
                    if tidy:
                        tidied = time.monotonic()
                        await context.broker.run(
                            outcomes.save, [], settings.keep_for, settings.max_bytes
                        )
            await asyncio.sleep(to_tick(_CHECKPOINT_SECONDS))

    async def _checkpoint(self) -> None:
        # When stopping, the informer goes on past the last change that we took in.
        seen = self._context.pods.version if self.leading else self._stopped_at
        unsaved = (record.version - 1 for record in self.recorder.unsaved.values())
        version = max(min(seen, min(unsaved, default=seen)), self._stored_version)
        changes, self._changes = self._changes, {}
        try:
            await self._notices.flush()
            found = await self._context.broker.run(checkpoint.write, version, changes)
        except (RedisDown, asyncio.CancelledError):
            self._changes = changes | self._changes
            raise
        lost, self._stored_version = found < self._stored_version, version
        if lost:
            self._restore()

    def _restore(self) -> None:
        """Save again what the cluster shows, after Redis was flushed or went back in time."""
        message = "Redis lost data, and with it outcomes of pods that have since been deleted."
        self._notices.post("error", "OutcomesLost", message)
        self._changes |= self.watched
        for uid in self._ended:
            pod = self._context.pods.items.get(uid)
            if pod and pod.finished != pod.terminating:
                self.recorder.add(model.outcome_of(pod, self.is_ours(pod)), pod.version)

    def _drop_overflow(self) -> None:
        if self.recorder.drop_overflow():
            message = "More outcomes were waiting to be saved than memory may hold."
            self._notices.post(
                "error", "OutcomesLost", message, once=f"shed:{self._stored_version}"
            )
