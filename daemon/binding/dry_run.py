"""The stage that takes the place of all that write, when the daemon runs with `dryRun`."""

import asyncio

from podyard.daemon.binding.cycle import Attempt, Stage
from podyard.daemon.binding.pre_bind_hooks import run_hooks
from podyard.logs import Log
from podyard.scheduler.values.allocation import AllocationKind

log = Log(__name__)


class DryRunStage(Stage):
    """Logs what would be done. The allocation stays, so that later decisions allow for it."""

    def start(self, attempt: Attempt) -> None:
        """Log the preemption, the moves or the bind."""
        allocation, pod, node = attempt.allocation, attempt.pod.full_name, attempt.node
        if allocation.kind is AllocationKind.NOMINATION:
            victims = ",".join(victim.full_name for victim in allocation.victims)
            moving = any(self._view.move_of(each, attempt.pod) for each in allocation.victims)
            log.info(
                "would move" if moving else "would preempt", pod=pod, node=node, victims=victims
            )
        elif allocation.awaits_volumes:
            claims = ", ".join(grant.claim for grant in allocation.volume_grants)
            log.info("would bind", pod=pod, node=node, after=claims)
        elif run_hooks(self._cycle, attempt):
            log.info("would bind", pod=pod, node=node)

    def forget(self, attempt: Attempt) -> None:
        """Stop counting on the victims of a nomination that has ended."""
        if victims := attempt.allocation.victims:
            asyncio.get_running_loop().call_soon(self._scheduler.spare, victims)
