"""What the supervisor's components share, and what a component is."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from aiohttp import web
from prometheus_client import Metric

from podyard.broker.connection import Broker
from podyard.daemon.binding.arrivals import Arrivals
from podyard.daemon.binding.throttle import Throttle
from podyard.daemon.core.dispatch import Dispatcher
from podyard.daemon.leader.leadership import Leadership
from podyard.kube.api import Api
from podyard.kube.events import PodEvent, Severity
from podyard.kube.informer import Informer, OptionalInformer
from podyard.logs import Log
from podyard.model.kinds import DEVICE_CLASSES, NODES, PLACEMENT_KINDS, PODS, Kind, T
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.filters.stuck_binds import stuck_binds
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.settings.schema import Settings

log = Log(__name__)

_MAX_UNWRITTEN_EVENTS = 50_000  # past this the oldest are dropped


class DaemonContext:
    def __init__(self, settings: Settings, api: Api, store: Broker, leadership: Leadership) -> None:
        self.settings, self.api, self.store, self.leadership = settings, api, store, leadership
        self.scheduler = Scheduler(settings)
        self.dispatcher = Dispatcher(store, settings.digest, leadership)
        self.events: deque[PodEvent] = deque(maxlen=_MAX_UNWRITTEN_EVENTS)
        self.told = asyncio.Event()  # there are new events
        self.changed = asyncio.Event()  # set it when the decider may have something to do
        self.fenced = False  # no earlier leader's bind can land any more
        self.stopping = False
        self.throttle = Throttle(self.scheduler.cluster, self.changed)
        self.arrivals = Arrivals(self.scheduler.cluster)
        self.unresettable: dict[str, str] = {}  # by UID: what to say of a pod whose reset fails
        self.on_unresettable: list[Callable[[Pod, str], None]] = []  # given what to say of the pod

        self.informers: dict[str, Informer[Any]] = {
            k.name: Informer(api, k) for k in PLACEMENT_KINDS
        }
        self.pods: Informer[Pod] = self.informers[PODS.name]
        self.nodes: Informer[Node] = self.informers[NODES.name]
        self.pods.subscribe(self.arrivals.see, lambda _: None)
        # The engine subscribes next, so that components find it already up to date.
        self._required = list(self.informers.values())
        for informer in self._required:
            informer.subscribe(self.scheduler.observe, self.scheduler.forget)
            self._wake_on(informer)
        leadership.on_change(self.changed.set)
        self.watch_optional(DEVICE_CLASSES).subscribe(self.scheduler.observe, self.scheduler.forget)

    def watch_optional(self, kind: Kind[T]) -> OptionalInformer[T]:
        """For a component, as it is built. No trouble with this kind stops other work."""
        informer = self.informers[kind.path] = OptionalInformer(self.api, kind)
        self._wake_on(informer)
        return informer

    def _wake_on(self, informer: Informer[Any]) -> None:
        informer.subscribe(lambda _: self.changed.set(), lambda _: self.changed.set())
        informer.on_recovery(self.changed.set)

    @property
    def problems(self) -> list[str]:
        """What keeps us from being ready."""
        found = [f"{m.kind.plural}: {m.problem}" for m in self._required if m.problem]
        if self.dispatcher.problem:
            found.append(f"redis: {self.dispatcher.problem}")
        return ["stopping"] if self.stopping else found

    @property
    def unready(self) -> list[str]:
        """Why a call to /v1/ would not be served, as far as this supervisor knows."""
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
        """Whether room may be given out now, and pods be bound or evicted."""
        leadership = self.leadership
        return self.fenced and leadership.valid and not leadership.paused and not self.problems

    def still_allowed(self, uid: str) -> bool:
        """Judge a claim again. One that cannot be judged is not allowed."""
        try:
            with stuck_binds(self.scheduler.cluster).unthrottled():
                return self.scheduler.still_allowed(uid)
        except Exception:
            log.exception("cannot judge a claim", uid=uid)
            return False

    def stand_aside(self, pod: Pod, wait: Unschedulable, seconds: float) -> None:
        """End the pod's claim, and keep it out of the line for a while."""

        def end_backoff() -> None:
            # The pods that have not been tried go first, or the same few would take every turn.
            if self.throttle.is_throttled(pod.namespace) and pod.uid in self.scheduler.backed_off:
                asyncio.get_running_loop().call_later(max(seconds, 1.0), end_backoff)
            else:
                self.scheduler.end_backoff(pod.uid)
                self.changed.set()

        self.scheduler.release(pod.uid, wait)
        self.changed.set()
        asyncio.get_running_loop().call_later(seconds, end_backoff)

    def record_event(self, pod: Pod, severity: Severity, reason: str, message: str) -> None:
        """Have an event written on the pod, once the binds allow."""
        if not self.settings.dry_run:
            self.events.append(PodEvent.now(pod, severity, reason, message))
            self.told.set()


class Component:
    """One feature of the supervisor. It subscribes to the hub's mirrors when it is built."""

    async def run(self) -> None:
        """Runs from start to stop, on a standby too."""

    async def lead(self) -> None:
        """Runs while we lead, with every mirror synced, and is cancelled when that ends."""

    async def finish(self) -> None:
        """Last work of a leader that is stopping. It has given up the Lease, and has 2 seconds."""

    def routes(self) -> Iterable[web.RouteDef]:
        """A standby forwards them to the leader, but for health and metrics."""
        return ()

    def metrics(self) -> Iterable[Metric]:
        """Those that are read at the time of the scrape."""
        return ()
