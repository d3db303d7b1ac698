"""The outcome route. It never guesses: when it cannot know yet, it says 503 and is asked again."""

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
from podyard.errors import BadInput
from podyard.history import outcomes
from podyard.kube import pod_reads
from podyard.model.names import DNS_LABEL
from podyard.model.outcome import Named, Outcome, end_not_seen, has_ended
from podyard.model.pod import Pod
from podyard.tasks import until, wait_for_event

_NAMESPACE = DNS_LABEL.pattern
_SUBDOMAIN = r"[a-z0-9](?:[-.a-z0-9]{0,251}[a-z0-9])?"
_UID = r"[-.:\w]{0,128}"

_DEFAULT_TIMEOUT = 30.0
_PATIENCE = 5.0  # for our own view to catch up with the cluster


class _Question(NamedTuple):
    namespace: str
    name: str
    uid: str
    deadline: float
    final: bool

    @classmethod
    def of(cls, request: web.Request) -> "_Question":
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

    def is_about(self, pod: Named) -> bool:
        return (pod.namespace, pod.name) == (self.namespace, self.name)


class Waiting(Component):
    def __init__(self, context: DaemonContext, monitor: Monitor) -> None:
        self._context, self._monitor = context, monitor
        self._uids: dict[str, dict[str, str]] = defaultdict(dict)  # by namespace, then name
        context.pods.subscribe(self._pod_changed, self._pod_gone)

    def routes(self) -> Iterable[web.RouteDef]:
        return [web.get("/v1/pods/{namespace}/{name}/outcome", self._outcome)]

    def _pod_changed(self, pod: Pod) -> None:
        self._uids[pod.namespace][pod.name] = pod.uid

    def _pod_gone(self, pod: Pod) -> None:
        names = self._uids[pod.namespace]
        if names.get(pod.name) == pod.uid:
            del names[pod.name]
        if not names:
            del self._uids[pod.namespace]

    async def _outcome(self, request: web.Request) -> web.Response:
        asked = _Question.of(request)
        self._check_leading()
        subject = {"namespace": asked.namespace, "name": asked.name}
        uid = asked.uid or await self._uid_by_name(asked)
        if uid is None:
            error = f"there is no pod {asked.namespace}/{asked.name}, and no outcome of one"
            return as_json({"error": error, **subject}, status=404)
        with self._monitor.waiter(uid) as waiter:
            asked = asked._replace(uid=uid)
            outcome = await self._look_up(asked, waiter) or await self._wait(asked, waiter)
        if outcome is None:
            return as_json({"outcome": None, **subject, "uid": uid}, status=202)
        return as_json(outcome)

    async def _uid_by_name(self, asked: _Question) -> str | None:
        """Of the pod that has the name now, or else of the last one that had it."""
        context = self._context
        known = self._uids.get(asked.namespace, {}).get(asked.name)
        if known and not has_ended(context.pods.items[known]) and not context.pods.problem:
            return known
        # The caller may have just made a new one, which the watch has yet to show.
        uid, version = await pod_reads.find(context.api, asked.namespace, asked.name)
        if uid:
            return uid
        await self._settle(asked, version)
        unsaved = self._monitor.recorder.unsaved.values()
        if named := [record for record in unsaved if asked.is_about(record.outcome)]:
            return max(named, key=lambda record: record.version).outcome.uid
        self._check_redis()
        return await context.store.run(outcomes.latest_uid, f"{asked.namespace}/{asked.name}")

    async def _look_up(self, asked: _Question, waiter: Waiter) -> Outcome | None:
        """The outcome if there is nothing to wait for. Otherwise the monitor now has the pod."""
        context, uid = self._context, asked.uid
        outage = None
        try:
            self._check_redis()
            if stored := (await context.store.run(outcomes.read, [uid]))[0]:
                _check_name(asked, stored)
                return stored
        except RedisDown as error:
            outage = error

        def in_sight() -> bool:
            return waiter.record is not None or uid in context.pods.items

        if not await until(in_sight, 0 if outage else 0.2):  # it may have just been created
            found, version = await pod_reads.find(context.api, asked.namespace, asked.name)
            if found == uid:
                if not await until(in_sight, _PATIENCE):
                    raise NotYet("the watch has not shown this pod yet")
            elif not outage:
                await self._settle(asked, version)
        pod = context.pods.items.get(uid)
        if waiter.record is None and (pod is None or pod.terminating):
            if outage:  # only Redis could say whether it had ended otherwise first
                raise NotYet(str(outage))
            await self._caught_up()
        self._check_leading()
        if waiter.record:
            _check_name(asked, waiter.record.outcome)
        elif pod := context.pods.items.get(uid):
            _check_name(asked, pod)
            self._monitor.follow(pod)
        else:
            return end_not_seen(asked, uid)
        return None

    async def _wait(self, asked: _Question, waiter: Waiter) -> Outcome | None:
        monitor = self._monitor
        term = monitor.recorder
        while waiter.record is None:
            self._check_leading()
            if monitor.recorder is not term:
                raise NotYet("the leader has changed")
            watched = monitor.watched.get(asked.uid)
            if watched and watched.stuck and not asked.final:
                return watched.stuck
            left = asked.deadline - time.monotonic()
            if left <= 0:
                return None
            await wait_for_event(waiter.news, left)
        return await term.whole(waiter.record)

    async def _caught_up(self) -> None:
        if not await until(lambda: self._monitor.caught_up, _PATIENCE):
            self._check_redis()
            raise NotYet("still catching up on pods that ended before this leader began")

    async def _settle(self, asked: _Question, version: int) -> None:
        """Wait until the monitor has seen all that befell pods of this name up to the version.

        Our watch may be silent because it is dead, so a second one says whether there is more.
        """
        context = self._context
        await self._caught_up()
        only = {"fieldSelector": f"metadata.namespace={asked.namespace},metadata.name={asked.name}"}
        unseen: list[Pod] = []
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                if await replay(context.api, context.pods.version, version, unseen.append, only):
                    version = unseen[-1].version if unseen else 0
        if not await until(lambda: context.pods.version >= version, _PATIENCE):
            raise NotYet("the watch of pods is behind")

    def _check_leading(self) -> None:
        if not self._monitor.leading:
            raise NotYet("the leader is changing")

    def _check_redis(self) -> None:
        """So that no caller queues up behind calls that are timing out."""
        if problem := self._context.dispatcher.problem:
            raise RedisDown(problem)


def _check_name(asked: _Question, pod: Named) -> None:
    if not asked.is_about(pod):
        raise BadInput(f"uid: it belongs to another pod than {asked.namespace}/{asked.name}")
