"""The extender with the decider and the binder, in this process. Workers succeed at once."""

import asyncio
import json
from types import SimpleNamespace

from podyard.broker.connection import Broker
from podyard.daemon.api.extender.reception import Reception
from podyard.daemon.api.extender.verbs import Extender
from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.extender_allocations import ExtenderAllocations
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.leader.leadership import Handover, Unopposed
from podyard.daemon.scheduling_loop import SchedulingLoop
from podyard.kube.errors import ApiError
from podyard.kube.watch import Event
from podyard.scheduler.actions.planned_sets import Sets
from podyard.scheduler.state.cluster import AllocationKind
from podyard.settings.extender import ExtenderSettings
from podyard.settings.schema import Settings
from podyard.tasks import Tasks, until
from podyard.workers.tasks.wake import WAKE
from tests.builders import stored

ON = ExtenderSettings(enabled=True)


class Host:
    """It leads inside `async with`. Pods and nodes go by their names, which are their UIDs too."""

    def __init__(self, folder, manifests, **settings):
        self.manifests = {}
        self.wakes = []  # each is a pod, and the node that was nominated
        api = SimpleNamespace(call=_not_found)
        store = Broker(f"unix://{folder}/never-opened", "podyard", "")
        self.leadership = Unopposed(folder, Handover(clean=True))
        self.context = context = DaemonContext(
            Settings(extender=ON, **settings), api, store, self.leadership
        )
        context.dispatcher.do, context.dispatcher.problem = self._work, None
        for informer in context.informers.values():
            informer.problem = None
        self.scheduler, self.allocations = context.scheduler, context.scheduler.cluster.allocations
        self.binder = binder = Binder(context)
        self.holds = ExtenderAllocations(context, binder)
        takers = {AllocationKind.HOLD: self.holds.take, AllocationKind.BIND: binder.take}
        verbs = Extender(context, binder, self.holds, Reception(context, Sets(context.scheduler)))
        self._parts = binder, SchedulingLoop(context, binder, takers), self.holds, verbs
        self._handlers = {route.path: route.handler for route in verbs.routes()}
        self._tasks = Tasks()
        for manifest in manifests:
            self.show(manifest)

    async def __aenter__(self):
        await self.leadership.acquire()
        for part in self._parts:
            self._tasks.start(part.lead())
        await self.wait_for(lambda: self.context.fenced)
        return self

    async def __aexit__(self, *_):
        self.context.fenced = False
        self._tasks.cancel()
        await self._tasks.wait()

    def show(self, manifest, deleted=False):
        """As the watch would, at a new version."""
        self.manifests[manifest["metadata"]["name"]] = manifest
        informer = self.context.pods if manifest["kind"] == "Pod" else self.context.nodes
        item = informer.kind.decode(json.dumps(stored(manifest)).encode())
        informer._apply(Event(item.version, item.uid, item, deleted))

    def change(self, name, annotations=(), spec=(), status=()):
        manifest = self.manifests[name]
        manifest["metadata"].setdefault("annotations", {}).update(annotations)
        manifest["spec"].update(spec)
        manifest["status"].update(status)
        self.show(manifest)

    def delete(self, name):
        self.show(self.manifests[name], deleted=True)

    async def wait_for(self, condition):
        await asyncio.sleep(0)
        assert await until(condition, 10)

    async def ask(self, verb, **fields):
        async def read():
            return json.dumps(fields).encode()

        reply = await self._handlers[f"/scheduler/{verb}"](SimpleNamespace(read=read))
        return json.loads(reply.body)

    async def offer(self, verb, pod):
        names = list(self.scheduler.cluster.nodes)
        return await self.ask(verb, Pod=stored(self.manifests[pod]), NodeNames=names)

    async def passed(self, pod):
        return (await self.offer("filter", pod))["NodeNames"]

    async def preempt(self, pod, **victims):
        """The nodes that are kept. The keywords name the victim on each."""
        by_node = {node: {"Pods": [{"UID": uid}]} for node, uid in victims.items()}
        fields = {"Pod": stored(self.manifests[pod]), "NodeNameToMetaVictims": by_node}
        return list((await self.ask("preempt", **fields))["NodeNameToMetaVictims"])

    async def bind(self, pod, node):
        reply = await self.ask("bind", PodName=pod, PodNamespace="default", PodUID=pod, Node=node)
        return reply["Error"]

    async def _work(self, task, work, recheck=None):
        for each in work.payload:
            if task is WAKE:
                self.wakes.append((each.pod.name, each.node))
                self.change(each.pod.name, status={"nominatedNodeName": each.node})
            else:
                self.change(each.pod.name, each.annotations, {"nodeName": each.node})
        return {}


async def _not_found(*_, **__):
    raise ApiError(404, "not found")
