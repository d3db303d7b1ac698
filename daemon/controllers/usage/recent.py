"""Remembers the recent binds, resizes and ends of pods, on a standby too.

Whoever next counts can then start from any recent checkpoint, without the API server's help.
"""

import itertools
import time
from collections import deque

from podyard.daemon.controllers.usage.meter import Sighting
from podyard.daemon.core.context import DaemonContext
from podyard.model.pod import Pod
from podyard.model.requests import Amounts

BEAT_SECONDS = 1.0

_STALLED_SECONDS = 3.0
_KEPT_SECONDS = 600
_MOST_KEPT = 100_000
_ENDED: Amounts = ()


class RecentChanges:
    """The changes that the watch has shown, in the order of their versions."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._pods, self._view = context, context.pods, context.scheduler.view
        self._sightings: deque[Sighting] = deque()
        self._sizes: dict[str, Amounts] = {}  # by UID, as last noted
        self._dropped = 0  # the version of the last sighting that is no longer kept
        self._beat_at = self._current_at = time.time()
        self._doubt = 0  # beats to go before the watch is taken to have caught up
        context.pods.subscribe(self._pod_changed, self._pod_gone)

    @property
    def complete_after(self) -> int:
        """Return the version after which no change is missing."""
        return max(self._dropped, self._pods.listed)

    def current_at(self) -> int:
        """Return the last time at which the watch was up to date, which is usually now."""
        return self._current_as_of(time.time())

    def _current_as_of(self, now: float) -> int:
        if not (self._doubt or self._pods.problem or now - self._beat_at > _STALLED_SECONDS):
            self._current_at = now
        return int(self._current_at)

    def beat(self) -> None:
        """Note that this process runs. After a stall, what the watch shows may be old."""
        now = time.time()
        stalled = self._pods.problem or now - self._beat_at > _STALLED_SECONDS
        self._doubt = 2 if stalled else max(self._doubt - 1, 0)
        self._beat_at = now
        self.current_at()

    def after(self, version: int) -> list[Sighting]:
        """Return the sightings that are later than a version."""
        later = itertools.takewhile(lambda s: s.pod.version > version, reversed(self._sightings))
        return list(later)[::-1]

    def trim(self, saved_at: float) -> None:
        """Drop what was seen well before a time by which it must have been saved."""
        kept = self._sightings
        while kept and (kept[0].seen < saved_at - _KEPT_SECONDS or len(kept) > _MOST_KEPT):
            self._dropped = kept.popleft().pod.version

    def is_charged(self, pod: Pod) -> bool:
        """Return whether the pod is bound, and is one whose use is counted."""
        settings = self._context.settings
        if not pod.node or pod.scheduler == settings.scheduler_name:
            return bool(pod.node)
        # Once a pod is bound, nothing shows whether kube-scheduler asked us about it.
        extended = settings.extender.enabled and not pod.mirror and pod.workload.kind != "DaemonSet"
        return extended or settings.monitor.selects(pod.labels)

    def completed(self, pod: Pod) -> Pod:
        """Return the pod with its Job's marks and its devices."""
        held = self._view.bound.get(pod.uid)
        return held if held and held.version == pod.version else self._view.with_job(pod)

    def _pod_changed(self, pod: Pod) -> None:
        if pod.node and (pod.uid in self._sizes or self.is_charged(pod)):
            size = _ENDED if pod.finished else pod.shape.requests
            # A pod that was looked up is ahead of the watch, which will show it again.
            if size != self._sizes.get(pod.uid) and pod.version <= self._pods.version:
                self._sizes[pod.uid] = size
                if pod.version > self._pods.listed:
                    self._note(pod, deleted=False)

    def _pod_gone(self, pod: Pod) -> None:
        was_charged = self._sizes.pop(pod.uid, None) is not None
        if (was_charged or self.is_charged(pod)) and pod.version == self._pods.version:
            self._note(pod, deleted=True)

    def _note(self, pod: Pod, *, deleted: bool) -> None:
        now = time.time()
        after = self._current_as_of(now)
        self._sightings.append(Sighting(self.completed(pod), deleted, after, int(now)))
