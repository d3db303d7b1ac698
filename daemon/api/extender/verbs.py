"""The four calls that kube-scheduler makes. Only bind gives out room, so only it must be exact."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable

import numpy as np
from aiohttp import web
from prometheus_client import Counter, Histogram

from podyard.daemon.api.extender import wire
from podyard.daemon.api.extender.candidates import UNKNOWN, Candidates
from podyard.daemon.api.extender.dry_run import approved_nodes
from podyard.daemon.api.extender.reception import NOT_READY, PAUSED, SIGNATURE, Reception
from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.extender_allocations import ExtenderAllocations
from podyard.daemon.core.context import Component, DaemonContext
from podyard.model.planning import SET_LABEL
from podyard.model.pod import Pod
from podyard.scheduler.queries import extender
from podyard.scheduler.state.cluster import AllocationKind
from podyard.scheduler.values.unschedulable import Rejection

_BIND_SECONDS = 3.0  # kube-scheduler waits for 5
_NO_SUCH_NODE = "there is no such node"
_LEAST_SAMPLE = 100  # an offer of fewer nodes has all that pass kube-scheduler's own filters

SECONDS = Histogram("podyard_extender_seconds", "Calls by kube-scheduler.", ["verb"])
REFUSALS = Counter("podyard_extender_refusals", "Calls that left a pod no node.", ["verb"])


class Extender(Component):
    def __init__(
        self,
        context: DaemonContext,
        binder: Binder,
        holds: ExtenderAllocations,
        reception: Reception,
    ) -> None:
        self._context, self._binder, self._holds, self._reception = (
            context,
            binder,
            holds,
            reception,
        )
        self._scheduler, self._cluster = context.scheduler, context.scheduler.cluster

    async def lead(self) -> None:
        for pod in self._reception.take_over():
            self._holds.call_back(pod)

    def routes(self) -> Iterable[web.RouteDef]:
        yield _route("filter", self._filter)
        yield _route("prioritize", self._prioritize)
        yield _route("bind", self._bind)
        yield _route("preempt", self._preempt)

    async def _filter(self, body: bytes) -> bytes:
        offer = wire.read_offer(body)
        offered = Candidates(self._cluster, offer.names)
        missing = await self._reception.find_nodes(offered.unknown)
        pod = await self._meet(offer.pod)
        failed, hopeless = self._refused(pod, offered)
        hopeless |= dict.fromkeys(missing, SIGNATURE + _NO_SUCH_NODE)
        if all(name in failed or name in hopeless for name in offer.names):
            if len(offer.names) >= _LEAST_SAMPLE:
                # It counts nodes by cause in its own text, which must not change with the sample.
                every_node = Candidates(self._cluster, list(self._cluster.nodes))
                failed, everywhere = self._refused(pod, every_node)
                hopeless |= everywhere
            await self._turn_away(pod)
        return wire.filter_reply(offer, failed, hopeless)

    async def _prioritize(self, body: bytes) -> bytes:
        offer = wire.read_offer(body)
        offered = Candidates(self._cluster, offer.names)
        await self._reception.find_nodes(offered.unknown)
        rows = offered.rows
        scores, known = np.zeros(len(rows), dtype=np.intp), rows != UNKNOWN
        if known.any():
            scores[known] = extender.marks(self._cluster, offer.pod, rows[known])
        return wire.prioritize_reply(offer.names, scores.tolist())

    async def _preempt(self, body: bytes) -> bytes:
        pod, victims = wire.read_preempt(body)
        await self._reception.find_nodes(victims)
        await self._invite(pod)
        pod = await self._meet(pod)
        uids = {node: each.uids for node, each in victims.items() if each.uids}
        nodes: list[str] = []
        if not (self._standstill(pod) or self._context.settings.dry_run):  # its evictions are real
            self._holds.verify(pod)
            nodes = await approved_nodes(self._context, self._holds, pod, uids)
        if nodes:
            self._holds.expect_nomination(pod, {node: uids[node] for node in nodes})
        else:
            REFUSALS.labels("preempt").inc()
        return wire.preempt_reply({node: victims[node] for node in nodes})

    async def _bind(self, body: bytes) -> bytes:
        problem = await self._try_to_bind(wire.read_bind(body))
        if problem:
            REFUSALS.labels("bind").inc()
        return wire.bind_reply(problem and SIGNATURE + problem.removeprefix(SIGNATURE))

    async def _try_to_bind(self, asked: wire.BindRequest) -> str | None:
        if await self._reception.find_nodes([asked.node]):
            return _NO_SUCH_NODE
        pod = await self._reception.find_pod(asked.namespace, asked.name, asked.uid)
        if pod is None:
            return "there is no pod with that name and UID"
        if pod.node:
            return None if pod.node == asked.node else f"it is already bound to {pod.node}"
        if not pod.needs_node:
            return "it has ended, or is being deleted"
        if self._context.settings.dry_run:
            return "this is a dry run, so nothing is bound"
        # From here to the claim nothing else runs, so nothing else can be given the same room.
        allocation = self._cluster.allocations.get(pod.uid)
        if allocation and allocation.kind is AllocationKind.BIND:
            return "an earlier bind of it is not settled yet"
        self._reception.invite(pod)
        problem = self._objection(pod, asked.node)
        if not (problem or self._holds.confirm_gang(pod)):
            problem = self._objection(pod, asked.node)  # the rest may still make the minimum
        if problem:
            return problem
        allocation = self._scheduler.allocate_for_extender(pod, asked.node, AllocationKind.BIND)
        problem = await self._binder.see_through(allocation, _BIND_SECONDS)
        if not problem:
            self._holds.brought(pod)
        return problem

    def _objection(self, pod: Pod, node: str) -> str | None:
        failed, hopeless = self._refused(pod, Candidates(self._cluster, [node]))
        return (failed | hopeless).get(node) if node in self._cluster.nodes else _NO_SUCH_NODE

    async def _turn_away(self, pod: Pod) -> None:
        REFUSALS.labels("filter").inc()
        unjudged = not self._context.may_act
        await self._invite(pod)
        if unjudged:
            self._holds.call_back(pod)

    async def _meet(self, pod: Pod) -> Pod:
        """The pod as it is to be judged. That of a gang or a set is judged by the engine first."""
        if pod.gang or SET_LABEL in pod.labels:
            await self._invite(pod)
            for _ in range(3):  # turns of the loop, in which an idle decider gets to the gang
                await asyncio.sleep(0)
        return self._scheduler.pending.get(pod.uid, pod)

    async def _invite(self, pod: Pod) -> None:
        if found := await self._reception.find_pod(pod.namespace, pod.name, pod.uid):
            self._reception.invite(found)

    def _refused(self, pod: Pod, offered: Candidates) -> tuple[dict[str, str], dict[str, str]]:
        """The causes by node: where preemption may help, and where it cannot."""
        self._cluster.now = time.time()
        refusals: list[Rejection] | str | None = self._standstill(pod)
        if refusals is None:
            self._holds.verify(pod)
            refusals = extender.rejections(self._scheduler, pod)
        if isinstance(refusals, str):
            return {}, dict.fromkeys(offered.names, SIGNATURE + refusals.removesuffix("."))
        failed: dict[str, str] = {}
        hopeless: dict[str, str] = {}
        rows = offered.rows
        left = np.flatnonzero(rows != UNKNOWN)  # bind looks up a node that there was no time for
        for refusal in sorted(refusals, key=lambda refusal: refusal.blocker is not None):
            refused = refusal.nodes[rows[left]]
            causes = failed if refusal.blocker else hopeless
            causes |= dict.fromkeys(offered.named(left[refused]), SIGNATURE + refusal.cause)
            left = left[~refused]
        return failed, hopeless

    def _standstill(self, pod: Pod) -> str | None:
        context = self._context
        if self._reception.is_own(pod):
            return f"pods with the schedulerName {pod.scheduler} are not kube-scheduler's to place"
        if context.may_act:
            return None
        return PAUSED if context.leadership.paused else NOT_READY


def _route(verb: str, answer: Callable[[bytes], Awaitable[bytes]]) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        body = await request.read()
        with SECONDS.labels(verb).time():
            return web.json_response(body=await answer(body))

    return web.post(f"/scheduler/{verb}", handle)
