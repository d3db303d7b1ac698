"""Before a new leader gives out room, no earlier leader's bind may be able to land unseen.

After a crash, the *barrier* is a version that no earlier Binding can be later than. The fence
stands once our watch has passed it, and every pending pod that might have a Binding has too. A pod
that cannot be reset stays *unfenced*, and its room is held back wherever it might still land.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import cache

import numpy as np

from podyard.backoff import backoff
from podyard.daemon.binding.resets import Resetter
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.leader.leadership import Handover
from podyard.kube import pods
from podyard.kube.errors import ApiError
from podyard.kube.watch import newest_version
from podyard.logs import Log
from podyard.model.kinds import NODES, PODS
from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.model.shape import Shape
from podyard.scheduler.filters import node_affinity, pool, registry, taints
from podyard.scheduler.filters.stuck_binds import stuck_binds
from podyard.scheduler.state.node_table import MOST, Mask, Scores
from podyard.tasks import Tasks, until, wait_for_event

log = Log(__name__)

_PATIENCE = 2.0  # for the watch to reach a clean handover, and for the next reset to show
_REVIEW_SECONDS = 0.05
_HELD = "its room is held back on the nodes to which the last leader may have bound it"


class Takeover(Component):
    def __init__(self, context: DaemonContext) -> None:
        self._context, self._cluster = context, context.scheduler.cluster
        self._stuck = stuck_binds(self._cluster)
        self._resetter = Resetter(context)
        self._resets: dict[str, tuple[Pod, asyncio.Task[None]]] = {}  # by UID
        self._too_large: set[str] = set()  # the UIDs of pods that etcd will store no Binding for
        self._tasks = Tasks()
        context.pods.subscribe(self._pod_changed, self._let_go)

    async def lead(self) -> None:
        try:
            await self._fence()
            self._context.fenced = True
            self._context.changed.set()
            await asyncio.Future()
        finally:
            self._context.fenced = False
            self._tasks.cancel()
            for pod, _ in list(self._resets.values()):
                self._let_go(pod)
            self._too_large.clear()

    async def _fence(self) -> None:
        context, handover = self._context, self._context.leadership.handover
        if handover.clean:
            if await until(lambda: context.pods.version >= handover.seen, _PATIENCE):
                return
            # The Lease may have been restored from another cluster, whose versions mean nothing.
            log.warning("taking over as after a crash, since the watch is behind the Lease's mark")
            context.leadership.handover = Handover(clean=False)
        newest_node = await _insist(lambda: newest_version(context.api, NODES))
        while context.nodes.version < newest_node:  # a bind may be on its way to a node new to us
            await wait_for_event(context.changed, _PATIENCE)
        barrier = await _insist(lambda: pods.current_version(context.api))
        left = await self._reset_suspects(barrier)
        if left:
            log.warning("holding back room for pods that are not reset yet", pods=len(left))
            self._hold_back(left)
        # Their room is gone, so there is none to hold back, but a late Binding would still harm.
        self._reset(self._those_that_fit(self._old(barrier), self._used_by_other_schedulers()))

    async def _reset_suspects(self, barrier: int) -> list[Pod]:
        """Catch up with the barrier, and return the suspects for which waiting seems useless."""
        context = self._context
        listing = self._tasks.start(self._reachable(barrier))
        count, progress_at = -1, time.monotonic()
        while True:
            began = time.monotonic()
            old = self._old(barrier)
            suspects = self._those_that_fit(old, {})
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
        return min(barrier, await _insist(lambda: newest_version(self._context.api, PODS)))

    def _old(self, barrier: int) -> list[Pod]:
        """Return the pods that the last leader could have been binding as they are now."""
        context = self._context
        bindable: Iterable[Pod] = context.scheduler.pending.values()
        if context.settings.extender.enabled:  # it may have been asked to bind any scheduler's pod
            bindable = (pod for pod in context.pods.items.values() if pod.needs_node)
        return [
            pod
            for pod in bindable
            if pod.version <= barrier and not pod.gates and pod.uid not in self._too_large
        ]

    def _those_that_fit(self, pending: list[Pod], more: dict[str, Scores]) -> list[Pod]:
        """A pod that fits no node's free room was given none, so it can have no bind in flight."""
        fits = cache(lambda requests: bool(self._has_room(requests, more).any()))
        return [pod for pod in pending if fits(pod.shape.requests)]

    def _has_room(self, requests: Amounts, more: dict[str, Scores]) -> Mask:
        table = self._cluster.table
        enough = np.ones(len(table), dtype=np.bool_)
        for resource, amount in requests:
            enough &= table.free(resource) + more.get(resource, 0) >= min(amount, MOST + 1)
        return enough

    def _used_by_other_schedulers(self) -> dict[str, Scores]:
        cluster, table = self._cluster, self._cluster.table
        used: dict[str, Scores] = defaultdict(lambda: np.zeros(len(table)))
        for pod in cluster.bound.values():
            if pod.scheduler != cluster.settings.scheduler_name and pod.node in table.row_of:
                for resource, amount in pod.shape.requests:
                    used[resource][table.row_of[pod.node]] += min(amount, MOST)
        return used

    def _hold_back(self, suspects: list[Pod]) -> None:
        cluster, record = self._cluster, self._context.leadership.inherited
        possible: dict[tuple[Shape, str], Mask] = {}
        named = cache(cluster.table.names().among)
        places = []
        for pod in suspects:
            kind = pod.shape, pod.scheduler
            if (nodes := record.nodes_of(pod)) is not None:
                places.append((pod, named(nodes)))
                continue
            if kind not in possible:
                rules: list[registry.Rule] = [taints.rejections, node_affinity.rejections]
                if pod.scheduler == cluster.settings.scheduler_name:
                    rules.append(pool.rejections)
                refused = registry.rejected_nodes(cluster, pod, rules)
                possible[kind] = self._has_room(pod.shape.requests, {}) & ~refused
            places.append((pod, possible[kind]))
        self._stuck.hold_back(places)
        for pod in suspects:
            if pod.namespace in record.namespaces:  # or each new leader would get more pods stuck
                self._context.throttle.begin(pod.namespace, (Takeover, pod.uid), troubled=True)
            if pod.uid in self._context.scheduler.pending:
                self._context.scheduler.enqueue(pod.uid)  # it is no longer like the others

    def _reset(self, suspects: list[Pod]) -> None:
        for pod in suspects:
            if pod.uid not in self._resets:
                self._resets[pod.uid] = pod, self._tasks.start(self._keep_resetting(pod))

    async def _keep_resetting(self, pod: Pod) -> None:
        def failed(error: ApiError) -> None:
            if error.too_large:
                self._too_large.add(pod.uid)
                self._let_go(pod)

        await self._resetter.insist(pod, "takeover", _HELD, failed)

    def _pod_changed(self, pod: Pod) -> None:
        if (reset := self._resets.get(pod.uid)) and pod.version > reset[0].version:
            self._let_go(pod)

    def _let_go(self, pod: Pod) -> None:
        if reset := self._resets.pop(pod.uid, None):
            reset[1].cancel()
            self._stuck.let_go(pod.uid)
            self._context.throttle.end(pod.namespace, (Takeover, pod.uid), succeeded=False)
            self._context.changed.set()


async def _insist(ask: Callable[[], Awaitable[int]]) -> int:
    failures = 0
    while True:
        try:
            return await ask()
        except ApiError as error:
            log.warning("cannot take over yet", error=error)
            failures += 1
            await asyncio.sleep(max(error.retry_after, backoff(failures, 0.2, 3.0)))
