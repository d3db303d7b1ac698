"""The one part of a bind that a simulation plays: asking the plug-ins."""

from podyard.scheduler.plugin_runner import before_bind
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.state.cluster import Allocation
from podyard.scheduler.values.unschedulable import Unschedulable


def schedule_one(scheduler: Scheduler) -> list[Allocation] | None:
    """Like `Engine.decide`. A pod that is refused stays aside, and its gang tries without it."""
    allocations = scheduler.schedule_one()
    if not (allocations and scheduler.cluster.settings.plugins):
        return allocations
    answers = {c.pod.uid: before_bind.ask(scheduler.cluster, c.pod, c.node) for c in allocations}
    refused = {uid: answer for uid, answer in answers.items() if isinstance(answer, Unschedulable)}
    if not refused:
        return allocations
    for allocation in allocations:
        scheduler.release(allocation.pod.uid, refused.get(allocation.pod.uid))
    scheduler.spare(victim for allocation in allocations for victim in allocation.victims)
    return []
