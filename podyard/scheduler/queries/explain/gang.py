"""What `explain` adds for a member of a gang. It changes nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from podyard.model.pod import Pod
from podyard.scheduler.queries.check.effort import steps_for
from podyard.scheduler.values.unschedulable import Unschedulable

if TYPE_CHECKING:
    from podyard.scheduler.scheduler import Scheduler

_MAX_STEPS = 1000


def quick_to_place(pods: Iterable[Pod]) -> bool:
    """Return whether a search for their places may run in the supervisor's loop for any caller."""
    return sum(map(steps_for, pods)) <= _MAX_STEPS


def gang_wait(scheduler: "Scheduler", pod: Pod) -> Unschedulable | None:
    """Return why the pod's gang waits, or None if the pod does not wait as part of one."""
    gang = scheduler.gangs.of_pod.get(pod.uid)
    if (
        gang is None
        or scheduler.gangs.key_of(pod.uid) == pod.uid
        or pod.uid in scheduler.backed_off
    ):
        return None
    if not quick_to_place(gang.waiting.values()):
        return scheduler.wait_of(pod.uid) or Unschedulable(
            "InLine", "Its gang has yet to be tried."
        )
    return scheduler.gangs.assess(gang) or Unschedulable("InLine", "Its gang would fit now.")


def gang_facts(scheduler: "Scheduler", pod: Pod) -> Iterator[str]:
    """Yield the states of the gang's members, and whether it has recovery priority."""
    gang = scheduler.gangs.of_pod.get(pod.uid)
    if gang is None:
        return
    states = Counter(_state(scheduler, member) for member in gang.members.values())
    minimum = f" needs {gang.minimum} and" if isinstance(gang.minimum, int) else ""
    members = ", ".join(f"{count} {state}" for state, count in states.most_common())
    yield f"its gang {gang.name}{minimum} has these members: {members}"
    if gang.degraded and not gang.expired:
        yield "the gang is short of its minimum, so it has first claim on room"
    elif gang.degraded:
        yield "the gang is short of its minimum, and its first claim on room has lapsed"


def _state(scheduler: "Scheduler", pod: Pod) -> str:
    if pod.terminating:
        return "terminating"
    if pod.finished:
        return pod.phase.lower()
    if pod.node:
        return "bound"
    if pod.uid not in scheduler.pending:
        return f"for the scheduler {pod.scheduler}"
    return "gated" if pod.gates else "pending"
