"""Follows the PodGroups of other schedulers, and advances Volcano's so that pods get created."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from podyard.daemon.controllers.quota_deadlocks import requests_of
from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube import gangs
from podyard.kube.errors import ApiError
from podyard.kube.informer import Informer
from podyard.kube.versioned_informer import VersionedInformer
from podyard.logs import Log
from podyard.model.dialects import volcano
from podyard.model.gang import PodGroup
from podyard.model.kinds import POD_GROUP_VERSIONS, PRIORITY_CLASSES
from podyard.model.priority_class import PriorityClass
from podyard.model.quota import LIMITS, ResourceQuota
from podyard.tasks import to_tick, wait_for_event

log = Log(__name__)

_REVIEW_SECONDS = 1.0
_UNADMITTED = "", "Pending"  # in these phases, job controllers hold a group's pods back
_ADMITTED, _RUNNING = "Inqueue", "Running"


class PodGroups(Component):
    """Feeds PodGroups to the scheduler, and writes the phases that Volcano would."""

    def __init__(self, context: DaemonContext, quotas: Informer[ResourceQuota]) -> None:
        self._context, self._view, self._quotas = context, context.scheduler.view, quotas
        self._informers = {
            name: VersionedInformer(context.api, kinds)
            for name, kinds in POD_GROUP_VERSIONS.items()
        }
        context.pod_groups |= self._informers
        context.informers |= {each.kind.path: each for each in self._informers.values()}
        self._unfinished: dict[str, PodGroup] = {}  # Volcano's that we are to advance, by UID
        self._admitted: set[str] = set()  # of those, the ones that the watch has yet to show so
        self._due = asyncio.Event()
        self._last_status: int | None = None  # of the last error that was logged
        classes: Informer[Any] = context.watch_optional(PRIORITY_CLASSES)
        for informer in (*self._informers.values(), classes):
            informer.subscribe(context.scheduler.observe, context.scheduler.forget)
        self._informers[volcano.DIALECT.name].subscribe(self._group_changed, self._group_gone)

    async def run(self) -> None:
        """Keep telling the scheduler which kinds of PodGroup cannot be read, while gangs wait."""
        while True:
            await asyncio.sleep(to_tick(_REVIEW_SECONDS))
            for dialect in self._view.dialects_in_use(waiting=True) & self._informers.keys():
                informer = self._informers[dialect]
                informer.expect()
                self._context.scheduler.allow_pod_groups(dialect, unless=informer.missing)

    async def lead(self) -> None:
        """Keep advancing the PodGroups of the namespaces in `gang.volcanoNamespaces`."""
        context = self._context
        while context.settings.gang.volcano_namespaces and not context.settings.dry_run:
            await wait_for_event(self._due, _REVIEW_SECONDS)
            claimed: dict[str, Counter[str]] = {}  # by namespace; worked out when first needed
            for group in sorted(self._unfinished.values(), key=self._rank):
                if context.may_act and (phase := self._next_phase(group, claimed)):
                    await self._advance(group, phase)

    def _group_changed(self, group: PodGroup) -> None:
        patterns = self._context.settings.gang.volcano_namespaces
        ours = any(fnmatchcase(group.namespace, pattern) for pattern in patterns)
        if ours and group.phase in (*_UNADMITTED, _ADMITTED):
            self._unfinished[group.uid] = group
            self._due.set()
            if group.phase == _ADMITTED:
                self._admitted.discard(group.uid)
        else:
            self._group_gone(group)

    def _group_gone(self, group: PodGroup) -> None:
        self._unfinished.pop(group.uid, None)
        self._admitted.discard(group.uid)

    def _rank(self, group: PodGroup) -> tuple[float, ...]:
        named = self._view.objects(PriorityClass).get(("", group.spec.priority_class))
        return -(named.value if named else 0), group.created, group.version

    def _next_phase(self, group: PodGroup, claimed: dict[str, Counter[str]]) -> str | None:
        if group.phase in _UNADMITTED:
            return _ADMITTED if self._admit(group, claimed) else None
        gang = self._view.gang(group.key)
        return _RUNNING if gang and gang.started and gang.is_ours else None

    def _admit(self, group: PodGroup, claimed: dict[str, Counter[str]]) -> bool:
        """Admit the group if the quotas hold its pods, and those that admitted groups will make."""
        namespace, everywhere = group.namespace, self._quotas.items.values()
        quotas = [each for each in everywhere if each.namespace == namespace and not each.is_scoped]
        if quotas and group.uid not in self._admitted:
            if namespace not in claimed:
                claimed[namespace] = sum(map(self._unmade, self._making_pods(namespace)), Counter())
            own = self._unmade(group)
            cost = Counter({name: own[name] + claimed[namespace][name] for name in own})
            cost.update({LIMITS + name: amount for name, amount in cost.items()})  # at the least
            if not all(quota.allows(cost) for quota in quotas):
                return False
            claimed[namespace] += own
        self._admitted.add(group.uid)
        return True

    def _making_pods(self, namespace: str) -> Iterator[PodGroup]:
        for group in self._informers[volcano.DIALECT.name].items.values():
            if group.namespace == namespace:
                gang = self._view.gang(group.key)
                is_admitted = group.phase == _ADMITTED or group.uid in self._admitted
                if is_admitted or (gang and gang.keeps_room):
                    yield group

    def _unmade(self, group: PodGroup) -> Counter[str]:
        """Return the part of the group's minimum for which it has no pods yet."""
        gang, spec = self._view.gang(group.key), group.spec
        made = (
            requests_of(p for p in gang.members.values() if not p.finished) if gang else Counter()
        )
        return Counter(dict(spec.min_resources, pods=spec.min_members)) - made

    async def _advance(self, group: PodGroup, phase: str) -> None:
        try:
            await gangs.set_volcano_phase(self._context.api, group, phase)
        except ApiError as error:
            if not error.outdated and error.status != self._last_status:
                log.warning("cannot advance a PodGroup", group=group.key, error=error)
                self._last_status = error.status
