"""Running the engine, in slices short enough that watches and HTTP stay live."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping

import prometheus_client
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.binder import Binder
from podyard.daemon.hub import Component, Hub
from podyard.daemon.leading import takeover
from podyard.logs import Log
from podyard.placement.cluster import Claim, ClaimKind
from podyard.placement.waits import SCHEDULER_ERROR, Wait
from podyard.tasks import to_tick, wait_for_event

log = Log(__name__)

_SLICE_SECONDS = 0.02
# Reasons of parked pods are refreshed this seldom, which keeps the cost to a few percent of a core.
_REFRESH_SECONDS, _REFRESH_SECONDS_PER_GROUP = 1.0, 0.005
_REFRESHED_AT_ONCE = 32  # groups, so that a new pod never waits behind thousands
# The reservation is reviewed this often, or less if that would take over a twentieth of the time.
_REVIEW_SECONDS, _REST_PER_REVIEW = 0.9, 20
_REST_PER_IDLE_REVIEW = 500  # while no pod has changed
_REFRESH_SHARE, _LONGEST_REFRESH_SECONDS = 0.03, 300.0  # for gangs, of which a try costs far more

ATTEMPTS = prometheus_client.Counter("podyard_attempts", "Tries to place a unit.", ["result"])


class Decider(Component):
    def __init__(
        self, hub: Hub, binder: Binder, takers: Mapping[ClaimKind, Callable[[Claim], None]]
    ) -> None:
        """Each claim is handed to the taker for its kind, who must see that it ends."""
        self._hub, self._binder, self._takers = hub, binder, takers
        self._refreshed_at = 0.0
        self._refreshed_for = 0
        self._to_refresh: list[Hashable] = []  # likenesses, the first in line last
        self._in_vain = 0.0  # seconds spent since then on units that had to wait
        self._reviewed_at = self._review_took = 0.0
        self._reviewed_for = 0

    async def lead(self) -> None:
        hub = self._hub
        await takeover.fence(hub)
        hub.fenced = True
        self._refreshed_at = time.monotonic()
        if not hub.engine.line.parked:
            self._refreshed_for = hub.engine.pod_changes
        log.info("scheduling", pending=len(hub.engine.pending), nodes=len(hub.nodes.items))
        while True:
            if hub.may_act and self._binder.room and (self._decide_a_while() or self._refresh()):
                await asyncio.sleep(0)
            else:
                await wait_for_event(hub.changed, to_tick(_REFRESH_SECONDS))

    def metrics(self) -> Iterable[prometheus_client.Metric]:
        engine = self._hub.engine
        cluster = engine.cluster
        waiting = (u for u in engine.pending if u not in cluster.claims or cluster.nomination(u))
        waits = map(engine.wait_of, waiting)
        text = "Our pods that have no node, by the reason that they wait."
        pending = GaugeMetricFamily("podyard_pending_pods", text, labels=["reason"])
        for reason, pods in Counter(wait.reason if wait else "InLine" for wait in waits).items():
            pending.add_metric([reason], pods)
        yield pending

    def _decide_a_while(self) -> bool:
        """Whether there may be more to decide."""
        self._tell_the_time()
        deadline = time.monotonic() + _SLICE_SECONDS
        while self._binder.room and (began := time.monotonic()) < deadline:
            claims = self._decide()
            if claims is None:
                return False
            if not claims:
                self._in_vain += time.monotonic() - began
            ATTEMPTS.labels("placed" if claims else "waiting").inc()
            for claim in claims:
                self._takers[claim.kind](claim)
        return True

    def _tell_the_time(self) -> None:
        engine, began = self._hub.engine, time.monotonic()
        engine.cluster.now = time.time()
        changes = engine.pod_changes
        rest = _REST_PER_IDLE_REVIEW if changes == self._reviewed_for else _REST_PER_REVIEW
        if began - self._reviewed_at >= max(_REVIEW_SECONDS, rest * self._review_took):
            working_since = time.thread_time()  # a busy machine must not put off the next one
            try:
                engine.backfill.review()
            except Exception:  # pods can be placed without a reservation
                log.exception("cannot review the reservation")
            self._reviewed_at, self._reviewed_for = began, changes
            self._review_took = time.thread_time() - working_since

    def _decide(self) -> list[Claim] | None:
        engine = self._hub.engine
        try:
            return engine.decide()
        except Exception:  # one strange pod must not stop the rest
            unit = engine.next_unit()
            log.exception("cannot judge a pod", pod=unit and unit.pods[0].full_name)
            if unit is None:
                return None
            engine.line.park(unit, Wait(SCHEDULER_ERROR, "podyard failed on it; see the log."))
            return []

    def _refresh(self) -> bool:
        """A change that cannot help a parked pod may still change why it waits."""
        engine = self._hub.engine
        if not self._to_refresh and self._refresh_is_due():
            self._refreshed_at, self._refreshed_for = time.monotonic(), engine.pod_changes
            self._to_refresh = [unit.likeness for unit in reversed(engine.line.heads())]
            self._in_vain = 0.0
        some = self._to_refresh[-_REFRESHED_AT_ONCE:]
        del self._to_refresh[-_REFRESHED_AT_ONCE:]
        for likeness in some:
            engine.line.wake_alike(likeness)
        return bool(some)

    def _refresh_is_due(self) -> bool:
        engine = self._hub.engine
        groups = len(engine.line.parked)
        if not groups or engine.pod_changes == self._refreshed_for:
            return False
        earned = min(self._in_vain / _REFRESH_SHARE, _LONGEST_REFRESH_SECONDS)
        gap = max(_REFRESH_SECONDS, groups * _REFRESH_SECONDS_PER_GROUP, earned)
        return time.monotonic() - self._refreshed_at >= gap
