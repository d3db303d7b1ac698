"""What the supervisor's components share, and what a component is."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from aiohttp import web
from prometheus_client import Metric

from podyard.broker.connection import Broker
from podyard.daemon.core.arrivals import Arrivals
from podyard.daemon.core.device_watches import DeviceWatches
from podyard.daemon.core.dispatch import Dispatcher
from podyard.daemon.leader.leadership import Leadership
from podyard.kube.api import Api
from podyard.kube.events import PodEvent, Severity
from podyard.kube.informer import Informer, OptionalInformer
from podyard.logs import Log
from podyard.model.kinds import JOBS, NODES, PLACEMENT_KINDS, PODS, Kind, T
from podyard.model.node import Node, NodeAnnotations
from podyard.model.pod import Pod
from podyard.scheduler.scheduler import Scheduler
from podyard.settings.schema import Settings

log = Log(__name__)

_MAX_UNWRITTEN_EVENTS = 50_000  # past this the oldest are dropped


class DaemonContext:
    """The scheduler, the informers that feed it, and the daemon's connections and state."""

    def __init__(
        self, settings: Settings, api: Api, broker: Broker, leadership: Leadership
    ) -> None:
        self.settings, self.api, self.broker, self.leadership = settings, api, broker, leadership
        self.scheduler = Scheduler(settings, time.thread_time)
        self.dispatcher = Dispatcher(broker, settings.digest, leadership)
        self.events: deque[PodEvent] = deque(maxlen=_MAX_UNWRITTEN_EVENTS)
        self.event_recorded = asyncio.Event()
        self.changed = asyncio.Event()  # it wakes the scheduling loop
        self.fenced = False  # no earlier leader's bind can land any more
        self.stopping = False
        self.arrivals = Arrivals(self.scheduler.view)
        self.unwritable: set[str] = set()  # the UIDs of pods whose status could not be written
        self.unresettable: dict[str, str] = {}  # by UID: what to say of a pod whose reset fails
        self.on_unresettable: list[Callable[[Pod, str], None]] = []  # given what to say of the pod
        self._last_error = ""
        self.scheduler.on_change, self.scheduler.on_error = self.changed.set, self.log_error

        self.informers: dict[str, Informer[Any]] = {
            k.name: Informer(api, k) for k in PLACEMENT_KINDS
        }
        self.pods: Informer[Pod] = self.informers[PODS.name]
        self.nodes: Informer[Node] = self.informers[NODES.name]
        self.pods.subscribe(self.arrivals.see, lambda _: None)
        # The scheduler subscribes next, so that components find it already up to date.
        self._required = list(self.informers.values())
        for informer in self._required:
            informer.subscribe(self.scheduler.observe, self.scheduler.forget)
            informer.on_recovery(self.changed.set)
        if any(named.load().node_annotations for named in settings.plugins):
            self.nodes.subscribe(
                lambda node: self.scheduler.observe(NodeAnnotations.of(node)),
                lambda node: self.scheduler.forget(NodeAnnotations.of(node)),
            )
        leadership.on_change(self.changed.set)
        self.jobs = self.watch_optional(JOBS)
        self.jobs.subscribe(self.scheduler.observe, self.scheduler.forget)
        self.jobs.on_recovery(self.changed.set)
        self.pod_groups: dict[str, OptionalInformer[Any]] = {}  # by dialect
        self.pods.best_after = [self.nodes, self.jobs]
        self.devices = DeviceWatches(api, self.scheduler)
        self.informers |= {informer.kind.path: informer for informer in self.devices.all}
        self.pods.subscribe(self.devices.see, lambda _: None)

    def watch_optional(self, kind: Kind[T]) -> OptionalInformer[T]:
        """Add an informer, as a component is built, of a kind that may be missing or forbidden."""
        informer = self.informers[kind.path] = OptionalInformer(self.api, kind)
        return informer

    async def until_synced(self) -> None:
        """Wait until the cluster has been read once."""
        for informer in self.informers.values():
            await informer.synced.wait()

    @property
    def is_synced(self) -> bool:
        """Return whether the cluster has been read once."""
        return all(informer.synced.is_set() for informer in self.informers.values())

    @property
    def watch_problems(self) -> list[str]:
        """Return why what we know of the cluster may be too old to decide by."""
        needed = [*self._required, self.jobs] if self.jobs.is_behind else self._required
        if not self.is_synced:
            unread = (each for each in self.informers.values() if not each.synced.is_set())
            needed = list(dict.fromkeys([*needed, *unread]))
        return [f"{i.kind.plural}: {i.problem}" for i in needed if i.problem]

    @property
    def problems(self) -> list[str]:
        """Return what keeps us from being ready."""
        found = self.watch_problems
        if self.dispatcher.problem:
            found.append(f"redis: {self.dispatcher.problem}")
        return ["stopping"] if self.stopping else found

    @property
    def unready(self) -> list[str]:
        """Return why a call to /v1/ would not be served, as far as this supervisor knows."""
        found, leadership = self.problems, self.leadership
        if found:
            return found
        if not leadership.leading:
            return [] if leadership.leader_address else ["no supervisor is leading at the moment"]
        if not leadership.valid:
            return ["the Lease could not be renewed"]
        return [] if self.dispatcher.workers else ["no worker is running"]

    @property
    def may_act(self) -> bool:
        """Return whether capacity may be allocated now, and pods be bound or evicted."""
        leadership = self.leadership
        return self.fenced and leadership.valid and not leadership.paused and not self.problems

    def log_error(self, pod: Pod | None, error: Exception) -> None:
        """Log the error that is being handled, unless it repeats the last, as for many replicas."""
        if repr(error) != self._last_error:
            self._last_error = repr(error)
            if pod:
                log.exception("cannot handle a pod", pod=pod.full_name)
            else:
                log.exception("cannot decide")

    def record_event(self, pod: Pod, severity: Severity, reason: str, message: str) -> None:
        """Have an event written on the pod, once the binds allow."""
        if not self.settings.dry_run:
            self.events.append(PodEvent.now(pod, severity, reason, message))
            self.event_recorded.set()


class Component:
    """One feature of the supervisor. It subscribes to the informers when it is built."""

    async def run(self) -> None:
        """Run from start to stop, on a standby too."""

    async def lead(self) -> None:
        """Run while we lead, with every informer synced, until cancelled as the term ends."""

    async def finish(self) -> None:
        """Do the last work of a stopping leader, which has given up the Lease, in 2 seconds."""

    def routes(self) -> Iterable[web.RouteDef]:
        """Return HTTP routes. A standby forwards all but health and metrics to the leader."""
        return ()

    def metrics(self) -> Iterable[Metric]:
        """Return the metrics that are read at the time of the scrape."""
        return ()
