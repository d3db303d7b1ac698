"""Follows the PodGroups of other schedulers, and advances Volcano's so that pods get created."""

import asyncio
from fnmatch import fnmatchcase

from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube import gangs
from podyard.kube.errors import ApiError
from podyard.kube.versioned_informer import VersionedInformer
from podyard.logs import Log
from podyard.model.dialects import volcano
from podyard.model.gang import PodGroup
from podyard.model.kinds import POD_GROUP_VERSIONS, PRIORITY_CLASSES
from podyard.tasks import to_tick, wait_for_event

log = Log(__name__)

_REVIEW_SECONDS = 1.0
_UNADMITTED = "", "Pending"  # in these phases, job controllers hold a group's pods back
_ADMITTED, _RUNNING = "Inqueue", "Running"


class PodGroups(Component):
    """Feeds PodGroups to the scheduler, and writes the phases that Volcano would."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._view = context, context.scheduler.view
        self._informers = {
            name: VersionedInformer(context.api, kinds)
            for name, kinds in POD_GROUP_VERSIONS.items()
        }
        context.informers |= {each.kind.path: each for each in self._informers.values()}
        self._unfinished: dict[str, PodGroup] = {}  # Volcano's that we are to advance, by UID
        self._due = asyncio.Event()
        self._last_status: int | None = None  # of the last error that was logged
        for informer in (*self._informers.values(), context.watch_optional(PRIORITY_CLASSES)):
            informer.subscribe(context.scheduler.observe, context.scheduler.forget)
        self._informers[volcano.DIALECT.name].subscribe(self._group_changed, self._group_gone)

    async def run(self) -> None:
        """Keep telling the scheduler which kinds of PodGroup cannot be read, while gangs wait."""
        while True:
            await asyncio.sleep(to_tick(_REVIEW_SECONDS))
            for dialect in self._view.dialects_waiting() & self._informers.keys():
                informer = self._informers[dialect]
                informer.expect()
                self._context.scheduler.allow_pod_groups(dialect, unless=informer.missing)

    async def lead(self) -> None:
        """Keep advancing the PodGroups of the namespaces in `gang.volcanoNamespaces`."""
        context = self._context
        while context.settings.gang.volcano_namespaces and not context.settings.dry_run:
            await wait_for_event(self._due, _REVIEW_SECONDS)
            for group in list(self._unfinished.values()):
                if context.may_act and (phase := self._next_phase(group)):
                    await self._advance(group, phase)

    def _group_changed(self, group: PodGroup) -> None:
        patterns = self._context.settings.gang.volcano_namespaces
        ours = any(fnmatchcase(group.namespace, pattern) for pattern in patterns)
        if ours and group.phase in (*_UNADMITTED, _ADMITTED):
            self._unfinished[group.uid] = group
            self._due.set()
        else:
            self._group_gone(group)

    def _group_gone(self, group: PodGroup) -> None:
        self._unfinished.pop(group.uid, None)

    def _next_phase(self, group: PodGroup) -> str | None:
        if group.phase in _UNADMITTED:
            return _ADMITTED
        gang = self._view.gang(group.key)
        return _RUNNING if gang and gang.started and gang.is_ours else None

    async def _advance(self, group: PodGroup, phase: str) -> None:
        try:
            await gangs.set_volcano_phase(self._context.api, group, phase)
        except ApiError as error:
            if not error.outdated and error.status != self._last_status:
                log.warning("cannot advance a PodGroup", group=group.key, error=error)
                self._last_status = error.status
