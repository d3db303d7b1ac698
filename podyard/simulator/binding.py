"""The one part of a bind that a simulation plays: asking the plug-ins."""

import math
from collections.abc import Iterator

from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.allocation import Allocation
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.unschedulable import Unschedulable


def allocations(scheduler: Scheduler) -> Iterator[Allocation]:
    """Schedule until nothing is left to try, and yield what the plug-ins would let be bound.

    A pod that they stop is backed off for ever, and its gang tries again without it.
    """
    while (decision := scheduler.schedule_one()) is not None:
        answers = {a.pod.uid: scheduler.view.before_bind(a.pod, a.node) for a in decision}
        failures = {
            uid: Failure(answer, at_least=math.inf)
            for uid, answer in answers.items()
            if isinstance(answer, Unschedulable)
        }
        if not failures:
            yield from decision
            continue
        for uid in answers:
            scheduler.release(uid, failures.get(uid))
        scheduler.spare(victim for allocation in decision for victim in allocation.victims)
