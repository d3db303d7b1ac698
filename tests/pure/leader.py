"""The decider and the binders in this process, with workers and an API server that misbehave."""

import asyncio
import functools
import json

from podyard.daemon.binding.gang_binder import GangBinder
from podyard.daemon.leader.leadership import Handover
from podyard.daemon.scheduling_loop import SchedulingLoop
from podyard.kube.errors import ApiError
from podyard.scheduler.state.cluster import AllocationKind
from podyard.workers.tasks.bind import Failure
from tests.builders import node_manifest, pod_manifest
from tests.pure.host import Host

HANG = object()
REFUSED = Failure(403, "not here", 0)


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def pool(name, cpu="4"):
    return node_manifest(name, cpu, labels={"pool": name}, allocatable={"pods": "5000"})


def crowd(namespace, count, cpu="1m", **spec):
    where = {"namespace": namespace}
    return [pod_manifest(f"{namespace}-{n}", cpu, metadata=where, **spec) for n in range(count)]


class Leader(Host):
    """`fate` says what a Binding meets: None, HANG or a Failure. `frozen` keeps jobs in Redis."""

    def __init__(self, folder, manifests, crashed=False):
        super().__init__(folder, manifests)
        context = self.context
        self.fate = lambda binding: None
        self.unwritable = {}  # by namespace: the error that a reset meets
        self.thawed = asyncio.Event()
        self.thawed.set()
        self.jobs = []  # each is a task and its Bindings
        context.api.call, context.dispatcher.workers = self._call, 2
        self.leadership.handover = Handover(clean=not crashed)
        gangs = GangBinder(context, self.binder)
        self.takers = {
            AllocationKind.BIND: lambda c: (gangs if c.pod.gang else self.binder).take(c)
        }
        self.decider = SchedulingLoop(context, self.binder, self.takers)
        self._parts = self.binder, gangs, self.decider

    def show(self, manifest, deleted=False):
        super().show(manifest, deleted)
        self.context.pods.version = self.context.pods.newest

    def node_of(self, name):
        return self.manifests[name]["spec"].get("nodeName")

    async def wait_bound(self, *names):
        await self.wait_for(lambda: all(map(self.node_of, names)))
        return self.node_of(names[0])

    async def wait_told(self, name, words):
        await self.wait_for(lambda: words in getattr(self.scheduler.wait_of(name), "message", ""))

    def metric(self, name):
        families = (family for part in self._parts for family in part.metrics())
        return next(family for family in families if family.name == name).samples[0].value

    async def _work(self, task, work, recheck=None):
        self.jobs.append((task, work.payload))
        await self.thawed.wait()
        fates = {each.pod.uid: self.fate(each) for each in work.payload}
        for each in work.payload:
            current = self.context.pods.items[each.pod.uid].version == each.pod.version
            if task.name == "bind" and current and fates[each.pod.uid] is None:
                self.change(each.pod.name, spec={"nodeName": each.node})
        if HANG in fates.values():
            await asyncio.Future()
        return {uid: fate for uid, fate in fates.items() if fate}

    async def _call(self, method, path, *_, **__):
        if method == "GET":
            listed = {"metadata": {"resourceVersion": str(self.context.pods.version)}, "items": []}
            return json.dumps(listed).encode()
        *_, namespace, _, name, _ = path.split("/")
        error = self.unwritable.get(namespace)
        if error is HANG:
            await asyncio.Future()
        if error:
            raise ApiError(error.status, error.message)
        asyncio.get_running_loop().call_soon(self.change, name)
        return b"{}"
