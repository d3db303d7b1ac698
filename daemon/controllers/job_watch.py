"""Settles the case of a pod whose Job the watch does not show."""

import asyncio

from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube.errors import ApiError
from podyard.logs import Log
from podyard.model.pod import Pod

log = Log(__name__)

_ROUND_SECONDS = 0.2  # the watch has this long to show a Job before it is looked up
_LOOK_UPS_AT_ONCE = 16


class JobWatch(Component):
    """Keeps a Job's pods from being placed before the Job's marks are known.

    Pods and Jobs come by two watches, so a pod may be seen first. Its Job may also be gone.
    """

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._scheduler, self._jobs = context, context.scheduler, context.jobs
        self._pods_wait = asyncio.Event()
        context.pods.subscribe(self._pod_changed, lambda _: None)
        self._jobs.on_recovery(lambda: self._scheduler.expect_jobs(True))
        self._scheduler.expect_jobs(True)

    def _pod_changed(self, pod: Pod) -> None:
        if self._scheduler.view.unseen_jobs:
            self._pods_wait.set()

    async def lead(self) -> None:
        """Look up each Job for which pods have waited a whole round."""
        unseen, before = self._scheduler.view.unseen_jobs, set[str]()
        while True:
            if not unseen:
                self._pods_wait.clear()
                await self._pods_wait.wait()
            if self._jobs.missing:
                log.warning("marks on Jobs, such as holds, are ignored", why=self._jobs.missing)
                self._scheduler.expect_jobs(False)
            overdue = [key for key in unseen if key in before][:_LOOK_UPS_AT_ONCE]
            if not any(await asyncio.gather(*map(self._look_up, overdue))):
                before = set(unseen)
                await asyncio.sleep(_ROUND_SECONDS)

    async def _look_up(self, key: str) -> bool:
        """Return whether the pods that waited for this Job wait no more."""
        if names := self._scheduler.view.unseen_jobs.get(key):
            try:
                await self._jobs.look_up(names[1], names[0])
            except ApiError as error:
                if error.status not in (400, 403, 404):
                    return False
            self._scheduler.stop_waiting_for_job(key)
        return True
