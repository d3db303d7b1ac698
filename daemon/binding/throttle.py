"""Keeping a namespace whose binds hang or are refused from using up the slots for binds.

A bind, a dry run or a volume write is *troubled* once it has failed, or its namespace has had no
answer for a while. Troubled calls take no slot. A namespace that has too many of them is
*throttled*: it is given no more capacity until some have ended. After repeated trouble it is also
on *probation*, during which its new calls count as troubled from the start.
"""

import asyncio
import time
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from podyard.daemon.core.context import DaemonContext
from podyard.kube.errors import ApiError
from podyard.logs import Log
from podyard.workers.table import THROTTLED_QUEUE
from podyard.workers.task import P, R, Task

log = Log(__name__)

_BATCHES_PER_WORKER = 8  # the most that may be unconfirmed, so that decisions stay fresh
_MOST_TROUBLED = 16  # in one namespace
_SHARED_ON_PROBATION = 64  # between the namespaces on probation, though each may have one
# A namespace with no answer is overdue after twice the time that the last answered call took,
# within the first two bounds. While no other is answered or kept from a slot, the server itself may
# be slow, and the third applies.
_SHORTEST_PATIENCE, _LONGEST_PATIENCE, _PATIENCE_ALONE = 2.0, 8.0, 30.0
_PROBATION_SECONDS, _SUCCESSES_TO_PASS = 60.0, 16


def on_throttled_queue(task: Task[P, R]) -> Task[P, R]:
    """Return the task for the queue on which slow tasks hold up no others."""
    return replace(task, queue=THROTTLED_QUEUE)


@dataclass(slots=True)
class _Calls:
    """One namespace's calls that have not ended."""

    answered_at: float
    fresh: dict[Hashable, float] = field(default_factory=dict)  # when each began
    troubled: dict[Hashable, bool] = field(default_factory=dict)  # true if it was overdue
    successes: int = 0  # since the last failure


class Throttle:
    """Counts the calls that have not ended, and throttles the namespaces that are to blame."""

    def __init__(self, context: DaemonContext, batch_size: int) -> None:
        self.throttled: set[str] = set()  # namespaces
        self.slots_used = 0
        self.confined: dict[str, tuple[str, ...]] = {}  # namespaces, and the only nodes for them
        self.busy = asyncio.Event()  # set when there is something to review
        self._context, self._batch_size = context, batch_size
        self._calls: dict[str, _Calls] = {}  # by namespace, like the next
        self._probation_until: dict[str, float] = {}
        self._over_limit: set[str] = set()
        self._outage = False
        self._answered_at = self._latency = 0.0  # of the last call to succeed, in any namespace

    @property
    def room(self) -> int:
        """Return how many more calls may begin before too few slots are left for another batch."""
        batches = max(self._context.dispatcher.workers, 1) * _BATCHES_PER_WORKER
        return max((batches - 1) * self._batch_size + 1 - self.slots_used, 0)

    def is_over_limit(self, namespace: str) -> bool:
        """Return whether the namespace has too many troubled calls."""
        return namespace in self._over_limit

    def is_stalled(self, namespace: str) -> bool:
        """Return whether the namespace has calls out, and has had no answer for a while."""
        calls = self._calls.get(namespace)
        if calls is None or not (calls.fresh or calls.troubled):
            return False
        return time.monotonic() - calls.answered_at > _SHORTEST_PATIENCE

    def confine(self, nodes: dict[str, tuple[str, ...]]) -> None:
        """Keep just these namespaces throttled, and their Bindings to these nodes."""
        before, self.confined = self.confined, dict(nodes)
        for namespace in before.keys() ^ nodes.keys():
            self._apply(namespace)

    def forbids(self, namespace: str, node: str) -> bool:
        """Return whether the namespace's Bindings are confined to other nodes than this."""
        return namespace in self.confined and node not in self.confined[namespace]

    def is_suspect(self, namespace: str) -> bool:
        """Return whether the namespace's calls should travel apart from the others."""
        return namespace in self._probation_until or namespace in self.throttled

    def route(self, task: Task[P, R], namespace: str) -> Task[P, R]:
        """Return the task on the queue that the namespace's tasks should take."""
        return on_throttled_queue(task) if self.is_suspect(namespace) else task

    def begin(self, namespace: str, key: Hashable, troubled: bool = False) -> None:
        """Count a call until `end`, unless one with this key is counted already."""
        calls = self._calls.get(namespace) or self._first_call(namespace)
        if key in calls.troubled or key in calls.fresh:
            return
        if troubled or namespace in self._probation_until:
            calls.troubled[key] = False
            self._update(namespace, calls)
            return
        now = time.monotonic()
        if not calls.fresh:
            calls.answered_at = now
        calls.fresh[key] = now
        self.slots_used += 1

    def failed(self, namespace: str, key: Hashable, error: ApiError) -> None:
        """Note that a try has failed. The call still counts until `end`."""
        calls = self._calls.get(namespace)
        if calls is None or error.is_about_us or self._outage:
            return
        if key in calls.fresh:
            self._mark_troubled(calls, {key}, overdue=False)
        calls.successes = 0
        hung = calls.troubled.get(key) and error.transient
        if hung or len(calls.troubled) >= _MOST_TROUBLED or namespace in self._probation_until:
            if namespace not in self._probation_until:
                log.warning("throttling a namespace", namespace=namespace, error=error)
            self._probation_until[namespace] = time.monotonic() + _PROBATION_SECONDS
        self._update(namespace, calls)

    def end(self, namespace: str, key: Hashable, succeeded: bool) -> None:
        """Stop counting a call."""
        calls = self._calls.get(namespace)
        if calls is None:
            return
        if succeeded:
            calls.answered_at = self._answered_at = now = time.monotonic()
            calls.successes += 1
            if key in calls.fresh:
                self._latency = now - calls.fresh[key]
        if key in calls.fresh:
            del calls.fresh[key]
            self.slots_used -= 1
        elif calls.troubled.pop(key, None) is not None:
            if calls.successes >= _SUCCESSES_TO_PASS:
                self._probation_until.pop(namespace, None)
            self._update(namespace, calls)

    def review(self) -> bool:
        """Find the overdue calls, and return whether any namespace is left to review.

        During an outage no namespace's calls can be answered, so none is blamed.
        """
        context, now = self._context, time.monotonic()
        self._outage = outage = bool(context.problems) or not context.dispatcher.workers
        for namespace, calls in list(self._calls.items()):
            if outage:
                calls.answered_at = now
            elif calls.fresh and now - calls.answered_at > self._patience(calls):
                self._mark_troubled(calls, set(calls.fresh), overdue=True)
            idle = not (calls.fresh or calls.troubled)
            if idle and self._probation_until.get(namespace, 0.0) < now:
                del self._calls[namespace]
                self._probation_until.pop(namespace, None)
            self._update(namespace, calls)
        return bool(self._calls)

    def clear(self) -> None:
        """Forget everything, as a leader does when its term ends."""
        self._over_limit.clear()
        self.confined = {}
        for namespace in list(self.throttled):
            self._apply(namespace)
        self._calls.clear()
        self._probation_until.clear()
        self.slots_used = 0

    def _patience(self, calls: _Calls) -> float:
        if self._answered_at > calls.answered_at or not self.room:
            return min(max(2 * self._latency, _SHORTEST_PATIENCE), _LONGEST_PATIENCE)
        return _PATIENCE_ALONE

    def _first_call(self, namespace: str) -> _Calls:
        if not self._calls:
            self.busy.set()
        calls = self._calls[namespace] = _Calls(time.monotonic())
        return calls

    def _mark_troubled(self, calls: _Calls, keys: set[Hashable], overdue: bool) -> None:
        for key in keys:
            del calls.fresh[key]
        calls.troubled |= dict.fromkeys(keys, overdue)
        self.slots_used -= len(keys)
        self._context.changed.set()

    def _update(self, namespace: str, calls: _Calls) -> None:
        most = _MOST_TROUBLED
        if namespace in self._probation_until:
            most = max(1, min(most, _SHARED_ON_PROBATION // len(self._probation_until)))
        if len(calls.troubled) >= most:
            self._over_limit.add(namespace)
        elif len(calls.troubled) <= most // 2:
            self._over_limit.discard(namespace)
        self._apply(namespace)

    def _apply(self, namespace: str) -> None:
        on = namespace in self._over_limit or namespace in self.confined
        if on != (namespace in self.throttled):
            self.throttled ^= {namespace}
            self._context.scheduler.throttle(namespace, on)
