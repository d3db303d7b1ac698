"""What `explain` adds for a member of a gang. It changes nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator

from podyard.model.pod import Pod
from podyard.scheduler.queries.check.effort import steps_for
from podyard.scheduler.queries.explain.topology import topology_facts
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.search.gangs import placement
from podyard.scheduler.state.gangs import Gang
from podyard.scheduler.values.unschedulable import Unschedulable

_MAX_STEPS = 1000


def quick_to_place(pods: Iterable[Pod]) -> bool:
    """Return whether a search for their places may run in the supervisor's loop for any caller."""
    return sum(map(steps_for, pods)) <= _MAX_STEPS


def why_gang_waits(backlog: Backlog, pod: Pod) -> Unschedulable | None:
    """Return why the pod's gang waits, or None if the pod does not wait as part of one."""
    gang = backlog.gangs.of_pod.get(pod.uid)
    if gang is None or backlog.gangs.key_of(pod.uid) == pod.uid or pod.uid in backlog.backed_off:
        return None
    if not quick_to_place(gang.waiting.values()):
        return backlog.why_waiting(pod.uid) or Unschedulable(
            "InLine", "Its gang has yet to be tried."
        )
    return _why_not_now(backlog, gang) or Unschedulable("InLine", "Its gang would fit now.")


def _why_not_now(backlog: Backlog, gang: Gang) -> Unschedulable | None:
    """Return why the gang would not fit now if it evicted nobody, or None if it would."""
    gangs, minimum = backlog.gangs, gang.placeable_minimum
    pods = gangs.candidates(gang)
    placeholders = (each.pod for each in gangs.placeholders.get(gang.key, ()))
    with backlog.cluster.begin() as tx:
        tx.remove(*(pod.uid for pod in (*placeholders, *pods)))
        if (impediment := gangs.impediment(gang, pods)) or not isinstance(minimum, int):
            return impediment
        need = max(gang.missing(minimum), int(gang.keeps_room))
        return placement.find(tx.cluster, pods, need).why_waiting(gang, need) if need else None


def gang_facts(backlog: Backlog, pod: Pod) -> Iterator[str]:
    """Yield the states of the gang's members, and whether it has recovery priority."""
    gang = backlog.gangs.of_pod.get(pod.uid)
    if gang is None:
        return
    states = Counter(_state(backlog, member) for member in gang.members.values())
    minimum = f" needs {gang.minimum} and" if isinstance(gang.minimum, int) else ""
    members = ", ".join(f"{count} {state}" for state, count in states.most_common())
    yield f"its gang {gang.name}{minimum} has these members: {members}"
    if gang.role_minimums:
        roles = ", ".join(f"{count} {role}" for role, count in gang.role_minimums.items())
        yield f"among its minimum must be: {roles}"
    yield from topology_facts(backlog.cluster, gang, pod, backlog.gangs.candidates(gang))
    if gang.keeps_room:
        yield "room is kept for the members that the gang has yet to create"
    if gang.ignored:
        yield gang.ignored
    if gang.degraded and not gang.expired:
        yield "the gang is short of its minimum, so it has first claim on room"
    elif gang.degraded:
        yield "the gang is short of its minimum, and its first claim on room has lapsed"


def _state(backlog: Backlog, pod: Pod) -> str:
    if pod.terminating:
        return "terminating"
    if pod.finished:
        return pod.phase.lower()
    if pod.node:
        return "bound"
    if pod.uid not in backlog.pending:
        return f"for the scheduler {pod.scheduler}"
    return "gated" if pod.gates else "pending"
