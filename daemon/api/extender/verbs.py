"""The four calls that kube-scheduler makes. Only bind allocates, so only it must be exact."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable

from aiohttp import web
from prometheus_client import Counter, Histogram

from podyard.daemon.api.extender import wire
from podyard.daemon.api.extender.dry_run import approved_nodes
from podyard.daemon.api.extender.reception import NOT_READY, PAUSED, SIGNATURE, Reception
from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.extender_call import ExtenderCallStage
from podyard.daemon.binding.extender_waker import ExtenderWaker
from podyard.daemon.core.context import Component, DaemonContext
from podyard.model.planning import SET_LABEL
from podyard.model.pod import Pod
from podyard.scheduler.values.allocation import AllocationKind

_BIND_SECONDS = 3.0  # kube-scheduler waits for 5
_NO_SUCH_NODE = "there is no such node"
_LEAST_SAMPLE = 100  # an offer of fewer nodes has all that pass kube-scheduler's own filters

SECONDS = Histogram("podyard_extender_seconds", "Calls by kube-scheduler.", ["verb"])
REJECTIONS = Counter("podyard_extender_refusals", "Calls that left a pod no node.", ["verb"])


class Extender(Component):
    """Answers kube-scheduler's calls to filter, prioritize, preempt and bind."""

    def __init__(
        self, context: DaemonContext, binder: Binder, holds: ExtenderCallStage, waker: ExtenderWaker
    ) -> None:
        self._context, self._binder, self._holds, self._waker = context, binder, holds, waker
        self._scheduler, self._view = context.scheduler, context.scheduler.view
        self._reception = Reception(context)

    async def lead(self) -> None:
        """Wake the pods that the last leader could not judge."""
        for pod in self._reception.take_over():
            self._waker.wake(pod)

    def routes(self) -> Iterable[web.RouteDef]:
        """Yield the route of each verb."""
        yield _route("filter", self._filter)
        yield _route("prioritize", self._prioritize)
        yield _route("bind", self._bind)
        yield _route("preempt", self._preempt)

    async def _filter(self, body: bytes) -> bytes:
        offer = wire.read_offer(body)
        missing = await self._reception.find_nodes(self._view.extender.unknown(offer.names))
        pod = await self._pod_to_judge(offer.pod)
        failed, unresolvable = self._rejections(pod, offer.names)
        unresolvable |= dict.fromkeys(missing, SIGNATURE + _NO_SUCH_NODE)
        if all(name in failed or name in unresolvable for name in offer.names):
            if len(offer.names) >= _LEAST_SAMPLE:
                # It counts nodes by cause in its own text, which must not change with the sample.
                failed, everywhere = self._rejections(pod, list(self._view.nodes))
                unresolvable |= everywhere
            await self._note_rejected(pod)
        return wire.filter_reply(offer, failed, unresolvable)

    async def _prioritize(self, body: bytes) -> bytes:
        offer = wire.read_offer(body)
        await self._reception.find_nodes(self._view.extender.unknown(offer.names))
        scores = self._view.extender.scores(offer.pod, offer.names)
        return wire.prioritize_reply(offer.names, scores)

    async def _preempt(self, body: bytes) -> bytes:
        pod, victims = wire.read_preempt(body)
        await self._reception.find_nodes(victims)
        await self._enroll(pod)
        pod = await self._pod_to_judge(pod)
        uids = {node: each.uids for node, each in victims.items() if each.uids}
        nodes: list[str] = []
        # kube-scheduler's evictions would be real, even in our dry run.
        if not (self._why_not_serving(pod) or self._context.settings.dry_run):
            self._holds.recheck(pod)
            nodes = await approved_nodes(self._context, self._waker, pod, uids)
        if nodes:
            self._holds.expect_nomination(pod, {node: uids[node] for node in nodes})
        else:
            REJECTIONS.labels("preempt").inc()
        return wire.preempt_reply({node: victims[node] for node in nodes})

    async def _bind(self, body: bytes) -> bytes:
        problem = await self._try_to_bind(wire.read_bind(body))
        if problem:
            REJECTIONS.labels("bind").inc()
        return wire.bind_reply(problem and SIGNATURE + problem.removeprefix(SIGNATURE))

    async def _try_to_bind(self, asked: wire.BindRequest) -> str | None:
        if await self._reception.find_nodes([asked.node]):
            return _NO_SUCH_NODE
        pod = await self._reception.find_pod(asked.namespace, asked.name, asked.uid)
        if pod is None:
            return "there is no pod with that name and UID"
        pod = await self._reception.with_job(pod)
        if pod.node:
            return None if pod.node == asked.node else f"it is already bound to {pod.node}"
        if not pod.needs_node:
            return "it has ended, or is being deleted"
        if self._context.settings.dry_run:
            return "this is a dry run, so nothing is bound"
        # From here to the allocation nothing else runs, so no other pod can take the capacity.
        allocation = self._view.allocations.get(pod.uid)
        if allocation and allocation.kind is AllocationKind.BIND:
            return "an earlier bind of it is not settled yet"
        self._reception.enroll(pod)
        problem = self._objection(pod, asked.node)
        if not (problem or self._holds.confirm_gang(pod)):
            problem = self._objection(pod, asked.node)  # the rest may still make the minimum
        if problem:
            return problem
        allocation = self._scheduler.allocate_for_extender(pod, asked.node)
        problem = await self._binder.bind_now(allocation, _BIND_SECONDS)
        if not problem:
            self._holds.note_bound(pod)
        return problem

    def _objection(self, pod: Pod, node: str) -> str | None:
        failed, unresolvable = self._rejections(pod, [node])
        return (failed | unresolvable).get(node) if node in self._view.nodes else _NO_SUCH_NODE

    async def _note_rejected(self, pod: Pod) -> None:
        REJECTIONS.labels("filter").inc()
        unjudged = not self._context.may_act
        await self._enroll(pod)
        if unjudged:
            self._waker.wake(pod)

    async def _pod_to_judge(self, pod: Pod) -> Pod:
        """Return the pod as it is to be judged. The scheduler tries a gang or a set first."""
        pod = await self._reception.with_job(pod)
        if pod.gang or SET_LABEL in pod.labels:
            await self._enroll(pod)
            for _ in range(3):  # turns of the loop, in which an idle scheduler gets to the gang
                await asyncio.sleep(0)
        return self._view.pending.get(pod.uid, pod)

    async def _enroll(self, pod: Pod) -> None:
        if found := await self._reception.find_pod(pod.namespace, pod.name, pod.uid):
            self._reception.enroll(found)

    def _rejections(self, pod: Pod, nodes: list[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Return the causes by node: first where preemption may help, then where it cannot."""
        if cause := self._why_not_serving(pod):
            return {}, dict.fromkeys(nodes, SIGNATURE + cause)
        self._scheduler.set_time(time.time())
        self._holds.recheck(pod)
        failed, unresolvable = self._view.extender.rejections(pod, nodes)
        return _signed(failed), _signed(unresolvable)

    def _why_not_serving(self, pod: Pod) -> str | None:
        context = self._context
        if self._reception.is_own(pod):
            return f"pods with the schedulerName {pod.scheduler} are not kube-scheduler's to place"
        if context.may_act:
            return None
        return PAUSED if context.leadership.paused else NOT_READY


def _signed(causes: dict[str, str]) -> dict[str, str]:
    return {node: SIGNATURE + cause for node, cause in causes.items()}


def _route(verb: str, answer: Callable[[bytes], Awaitable[bytes]]) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        body = await request.read()
        with SECONDS.labels(verb).time():
            return web.json_response(body=await answer(body))

    return web.post(f"/scheduler/{verb}", handle)
