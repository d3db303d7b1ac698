"""Has a worker stage the files of each pod that may be waiting for them."""

import asyncio

from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import TaskFailed, Work, ref
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.tasks import FairSlots, Tasks
from podyard.workers.tasks.stage import DONE, STAGE, STATE, CopyResult, files_for

log = Log(__name__)

_INTERRUPTED = "StagingInterrupted"
_TASKS_AT_ONCE = 64


class StagingController(Component):
    """Sends one staging task at a time for each pod, and marks a failed pod as stuck."""

    def __init__(self, context: DaemonContext, monitor: Monitor) -> None:
        self._context, self._monitor = context, monitor
        self._tasks: Tasks | None = None  # while we lead
        self._slots = FairSlots(_TASKS_AT_ONCE, _TASKS_AT_ONCE // 4)
        self._handled: set[str] = set()  # UIDs: under way, or given up
        if context.settings.staging and not context.settings.dry_run:
            context.pods.subscribe(self._consider, lambda pod: self._handled.discard(pod.uid))

    async def lead(self) -> None:
        """Stage the pods that wait already, and then each one as it begins to wait."""
        if not self._context.settings.staging or self._context.settings.dry_run:
            return
        tasks = self._tasks = Tasks()
        try:
            for pod in self._context.pods.items.values():
                self._consider(pod)
            await asyncio.Future()
        finally:
            tasks.cancel()
            self._tasks = None
            self._handled.clear()

    def _consider(self, pod: Pod) -> None:
        if self._tasks is not None and pod.uid not in self._handled and self._is_due(pod):
            self._handled.add(pod.uid)
            self._tasks.start(self._stage(pod.uid))

    def _is_due(self, pod: Pod) -> bool:
        unfinished = pod.annotations.get(STATE, DONE) != DONE
        alive = pod.occupies_node and not pod.terminating
        return alive and bool(
            (pod.awaits_stdin or unfinished) and files_for(self._context.settings, pod)
        )

    async def _stage(self, uid: str) -> None:
        """Send a task for each version of the pod, since only a worker can see a restart."""
        context, seen = self._context, 0
        while (pod := context.pods.items.get(uid)) and pod.version > seen and self._is_due(pod):
            seen, copy = pod.version, await self._send_task(pod)
            if copy.sent:
                log.info("files staged", pod=pod.full_name)
                context.record_event(
                    pod, "Normal", "Staged", "The init container was sent its files."
                )
            elif copy.problem:
                self._give_up(uid, f"The pod's files were not staged: {copy.problem}.")
                return
        self._handled.discard(uid)

    async def _send_task(self, pod: Pod) -> CopyResult:
        async with self._slots.one(pod.namespace):
            try:
                return await self._context.dispatcher.do(STAGE, Work(Target.of(pod), [ref(pod)]))
            except TaskFailed as error:
                return CopyResult(problem=str(error))

    def _give_up(self, uid: str, message: str) -> None:
        if pod := self._context.pods.items.get(uid):
            log.warning("staging interrupted", pod=pod.full_name, error=message)
            self._context.record_event(pod, "Warning", _INTERRUPTED, message)
            self._monitor.mark_stuck(pod, _INTERRUPTED, message)
