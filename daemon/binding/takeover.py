"""Before a new leader allocates anything, no earlier leader's bind may be able to land unseen.

After a crash, the *barrier* is a version that no earlier Binding can be later than. The fence
stands once our watch has passed it, and every pending pod that might have a Binding has too. A pod
that cannot be reset stays *unfenced*, and its capacity is held back wherever it might land.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable

from podyard.backoff import backoff
from podyard.daemon.binding.resets import Resetter
from podyard.daemon.binding.throttle import Throttle
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.leader.leadership import LeaseHandover
from podyard.kube import pods
from podyard.kube.errors import ApiError
from podyard.kube.watch import newest_version
from podyard.logs import Log
from podyard.model.kinds import NODES, PODS
from podyard.model.pod import Pod
from podyard.tasks import Tasks, until, wait_for_event

log = Log(__name__)

_PATIENCE = 2.0  # for the watch to reach a clean handover, and for the next reset to show
_REVIEW_SECONDS = 0.05
_HELD = "its room is held back on the nodes to which the last leader may have bound it"


class Takeover(Component):
    """Sets `context.fenced` once the last leader's Bindings can do no harm."""

    def __init__(self, context: DaemonContext, throttle: Throttle) -> None:
        self._context, self._throttle, self._fence = context, throttle, context.scheduler.takeover
        self._resetter = Resetter(context)
        self._resets: dict[str, tuple[Pod, asyncio.Task[None]]] = {}  # by UID
        self._too_large: set[str] = set()  # the UIDs of pods that etcd will store no Binding for
        self._tasks = Tasks()
        context.pods.subscribe(self._pod_changed, self._stop_resetting)

    async def lead(self) -> None:
        """Raise the fence, and go on resetting the pods that are left until the term ends."""
        try:
            await self._raise_fence()
            self._context.fenced = True
            self._context.changed.set()
            await asyncio.Future()
        finally:
            self._context.fenced = False
            self._tasks.cancel()
            for pod, _ in list(self._resets.values()):
                self._stop_resetting(pod)
            self._too_large.clear()

    def is_resetting(self, uid: str) -> bool:
        """Return whether an earlier leader's Binding for the pod may still land."""
        return uid in self._resets

    async def _raise_fence(self) -> None:
        context, handover = self._context, self._context.leadership.handover
        if handover.clean:
            if await until(lambda: context.pods.version >= handover.seen, _PATIENCE):
                return
            # The Lease may have been restored from another cluster, whose versions mean nothing.
            log.warning("taking over as after a crash, since the watch is behind the Lease's mark")
            context.leadership.handover = LeaseHandover(clean=False)
        newest_node = await with_retries(lambda: newest_version(context.api, NODES))
        while context.nodes.version < newest_node:  # a bind may be on its way to a node new to us
            await wait_for_event(context.changed, _PATIENCE)
        barrier = await with_retries(lambda: pods.current_version(context.api))
        left = await self._reset_suspects(barrier)
        if left:
            log.warning("holding back room for pods that are not reset yet", pods=len(left))
            self._hold_back(left)
        # Their capacity is gone, so none is held back, but a late Binding would still do harm.
        self._reset(self._fence.that_fit(self._old(barrier), ignoring_other_schedulers=True))

    async def _reset_suspects(self, barrier: int) -> list[Pod]:
        """Catch up with the barrier, and return the suspects for which waiting seems useless."""
        context = self._context
        listing = self._tasks.start(self._reachable(barrier))
        count, progress_at = -1, time.monotonic()
        while True:
            began = time.monotonic()
            old = self._old(barrier)
            suspects = self._fence.that_fit(old)
            caught_up = context.pods.version >= (listing.result() if listing.done() else barrier)
            if len(suspects) != count:
                count, progress_at = len(suspects), began
            if caught_up and (not suspects or began - progress_at > _PATIENCE):
                listing.cancel()
                return suspects
            self._reset(suspects or old[:1])  # any write has the watch show a later version
            await asyncio.sleep(max(_REVIEW_SECONDS, 4 * (time.monotonic() - began)))

    async def _reachable(self, barrier: int) -> int:
        """Return a version that serves as the barrier, and that the watch is sure to show.

        In an idle cluster the watch may never get to the barrier, which counts other kinds' writes.
        The newest pod's version takes a whole list to find, so a reset gets its chance first.
        """
        if self._old(barrier):
            await asyncio.sleep(_PATIENCE / 2)
        return min(barrier, await with_retries(lambda: newest_version(self._context.api, PODS)))

    def _old(self, barrier: int) -> list[Pod]:
        """Return the pods that the last leader could have been binding as they are now."""
        context = self._context
        bindable: Iterable[Pod] = context.scheduler.view.pending.values()
        if context.settings.extender.enabled:  # it may have been asked to bind any scheduler's pod
            bindable = (pod for pod in context.pods.items.values() if pod.needs_node)
        return [
            pod
            for pod in bindable
            if pod.version <= barrier and not pod.gates and pod.uid not in self._too_large
        ]

    def _hold_back(self, suspects: list[Pod]) -> None:
        record = self._context.leadership.inherited
        self._fence.hold_back([(pod, record.nodes_of(pod)) for pod in suspects])
        for pod in suspects:
            if pod.namespace in record.namespaces:  # or each new leader would get more pods stuck
                self._throttle.begin(pod.namespace, (Takeover, pod.uid), troubled=True)

    def _reset(self, suspects: list[Pod]) -> None:
        for pod in suspects:
            if pod.uid not in self._resets:
                self._resets[pod.uid] = pod, self._tasks.start(self._keep_resetting(pod))

    async def _keep_resetting(self, pod: Pod) -> None:
        def failed(error: ApiError) -> None:
            if error.too_large:
                self._too_large.add(pod.uid)
                self._stop_resetting(pod)

        await self._resetter.keep_resetting(pod, "takeover", _HELD, failed)

    def _pod_changed(self, pod: Pod) -> None:
        if (reset := self._resets.get(pod.uid)) and pod.version > reset[0].version:
            self._stop_resetting(pod)

    def _stop_resetting(self, pod: Pod) -> None:
        if reset := self._resets.pop(pod.uid, None):
            reset[1].cancel()
            self._fence.fence(pod.uid)
            self._throttle.end(pod.namespace, (Takeover, pod.uid), succeeded=False)
            self._context.changed.set()


async def with_retries(ask: Callable[[], Awaitable[int]]) -> int:
    """Ask the API server for a version until it answers."""
    failures = 0
    while True:
        try:
            return await ask()
        except ApiError as error:
            log.warning("cannot take over yet", error=error)
            failures += 1
            await asyncio.sleep(max(error.retry_after, backoff(failures, 0.2, 3.0)))
