"""Serves a pod's outcome. It never guesses: when it cannot know yet, it answers 503."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from podyard.broker.connection import RedisDown
from podyard.daemon.controllers.outcomes.monitor import Monitor, Waiter
from podyard.daemon.controllers.outcomes.replay import replay
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.replies import NotYet, as_json
from podyard.daemon.http.rights import for_users
from podyard.errors import BadInput
from podyard.history import outcomes
from podyard.kube import pod_reads
from podyard.kube.watch import WatchEvent
from podyard.model.names import DNS_LABEL
from podyard.model.outcome import HasName, PodOutcome, end_not_seen, has_ended
from podyard.model.pod import Pod
from podyard.tasks import until, wait_for_event

_NAMESPACE = DNS_LABEL.pattern
_SUBDOMAIN = r"[a-z0-9](?:[-.a-z0-9]{0,251}[a-z0-9])?"
_UID = r"[-.:\w]{0,128}"

_DEFAULT_TIMEOUT = 30.0
_CATCH_UP_SECONDS = 5.0  # for our own view to catch up with the cluster


class _OutcomeQuery(NamedTuple):
    namespace: str
    name: str
    uid: str
    deadline: float
    final: bool

    @classmethod
    def of(cls, request: web.Request) -> "_OutcomeQuery":
        queries.only(request, "uid", "timeout", "final")
        path, query = request.match_info, request.query
        final = queries.matching("final", query.get("final", ""), "true|false|", "true or false")
        return cls(
            queries.matching("namespace", path["namespace"], _NAMESPACE, "a namespace's name"),
            queries.matching("name", path["name"], _SUBDOMAIN, "a pod's name"),
            queries.matching("uid", query.get("uid", ""), _UID, "a UID"),
            time.monotonic() + queries.timeout(request, _DEFAULT_TIMEOUT),
            final == "true",
        )

    def is_about(self, pod: HasName) -> bool:
        return (pod.namespace, pod.name) == (self.namespace, self.name)


class OutcomeRoute(Component):
    """Answers a caller once its pod has ended or is stuck, or its timeout has passed."""

    def __init__(self, context: DaemonContext, monitor: Monitor) -> None:
        self._context, self._monitor = context, monitor
        self._uids: dict[str, dict[str, str]] = defaultdict(dict)  # by namespace, then name
        context.pods.subscribe(self._pod_changed, self._pod_gone)

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the outcome route."""
        return [web.get("/v1/pods/{namespace}/{name}/outcome", self._outcome)]

    def _pod_changed(self, pod: Pod) -> None:
        self._uids[pod.namespace][pod.name] = pod.uid

    def _pod_gone(self, pod: Pod) -> None:
        names = self._uids[pod.namespace]
        if names.get(pod.name) == pod.uid:
            del names[pod.name]
        if not names:
            del self._uids[pod.namespace]

    @for_users
    async def _outcome(self, request: web.Request) -> web.Response:
        wanted = _OutcomeQuery.of(request)
        self._check_leading()
        subject = {"namespace": wanted.namespace, "name": wanted.name}
        uid = wanted.uid or await self._uid_by_name(wanted)
        if uid is None:
            error = f"there is no pod {wanted.namespace}/{wanted.name}, and no outcome of one"
            return as_json({"error": error, **subject}, status=404)
        with self._monitor.waiter(uid) as waiter:
            wanted = wanted._replace(uid=uid)
            outcome = await self._look_up(wanted, waiter) or await self._wait(wanted, waiter)
        if outcome is None:
            return as_json({"outcome": None, **subject, "uid": uid}, status=202)
        return as_json(outcome)

    async def _uid_by_name(self, wanted: _OutcomeQuery) -> str | None:
        """Return the UID of the pod that has the name now, or else of the last one that had it."""
        context = self._context
        known = self._uids.get(wanted.namespace, {}).get(wanted.name)
        if known and not has_ended(context.pods.items[known]) and not context.pods.problem:
            return known
        # The caller may have just made a new one, which the watch has yet to show.
        uid, version = await pod_reads.find(context.api, wanted.namespace, wanted.name)
        if uid:
            return uid
        await self._settle(wanted, version)
        unsaved = self._monitor.recorder.unsaved.values()
        if named := [record for record in unsaved if wanted.is_about(record.outcome)]:
            return max(named, key=lambda record: record.version).outcome.uid
        self._check_redis()
        return await context.broker.run(outcomes.latest_uid, f"{wanted.namespace}/{wanted.name}")

    async def _look_up(self, wanted: _OutcomeQuery, waiter: Waiter) -> PodOutcome | None:
        """Return the outcome if there is nothing to wait for. Otherwise have the pod monitored."""
        context, uid = self._context, wanted.uid
        outage = None
        try:
            self._check_redis()
            if stored := (await context.broker.run(outcomes.read, [uid]))[0]:
                _check_name(wanted, stored)
                return stored
        except RedisDown as error:
            outage = error

        def is_known() -> bool:
            return waiter.record is not None or uid in context.pods.items

        if not await until(is_known, 0 if outage else 0.2):  # it may have just been created
            found, version = await pod_reads.find(context.api, wanted.namespace, wanted.name)
            if found == uid:
                if not await until(is_known, _CATCH_UP_SECONDS):
                    raise NotYet("the watch has not shown this pod yet")
            elif not outage:
                await self._settle(wanted, version)
        pod = context.pods.items.get(uid)
        if waiter.record is None and (pod is None or pod.terminating):
            if outage:  # only Redis could say whether it had ended otherwise first
                raise NotYet(str(outage))
            await self._caught_up()
        self._check_leading()
        if waiter.record:
            _check_name(wanted, waiter.record.outcome)
        elif pod := context.pods.items.get(uid):
            _check_name(wanted, pod)
            self._monitor.follow(pod)
        else:
            return end_not_seen(wanted, uid)
        return None

    async def _wait(self, wanted: _OutcomeQuery, waiter: Waiter) -> PodOutcome | None:
        monitor = self._monitor
        term = monitor.recorder
        while waiter.record is None:
            self._check_leading()
            if monitor.recorder is not term:
                raise NotYet("the leader has changed")
            watched = monitor.watched.get(wanted.uid)
            if watched and watched.stuck and not wanted.final:
                return watched.stuck
            left = wanted.deadline - time.monotonic()
            if left <= 0:
                return None
            await wait_for_event(waiter.changed, left)
        return await term.with_logs_or_reason(waiter.record)

    async def _caught_up(self) -> None:
        if not await until(lambda: self._monitor.caught_up, _CATCH_UP_SECONDS):
            self._check_redis()
            raise NotYet("still catching up on pods that ended before this leader began")

    async def _settle(self, wanted: _OutcomeQuery, version: int) -> None:
        """Wait until the monitor has seen every change to pods of this name up to the version.

        Our watch may be silent because it is dead, so a second one says whether there is more.
        """
        context = self._context
        await self._caught_up()
        only = {
            "fieldSelector": f"metadata.namespace={wanted.namespace},metadata.name={wanted.name}"
        }
        unseen: list[WatchEvent[Pod]] = []
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                if await replay(context.api, context.pods.version, version, unseen.append, only):
                    version = unseen[-1].version if unseen else 0
        if not await until(lambda: context.pods.version >= version, _CATCH_UP_SECONDS):
            raise NotYet("the watch of pods is behind")

    def _check_leading(self) -> None:
        if not self._monitor.leading:
            raise NotYet("the leader is changing")

    def _check_redis(self) -> None:
        """Raise RedisDown during an outage, so that no caller queues behind calls that time out."""
        if problem := self._context.dispatcher.problem:
            raise RedisDown(problem)


def _check_name(wanted: _OutcomeQuery, pod: HasName) -> None:
    if not wanted.is_about(pod):
        raise BadInput(f"uid: it belongs to another pod than {wanted.namespace}/{wanted.name}")
