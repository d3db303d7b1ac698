"""What the members of a waiting gang are told. No message names a pod, so alike gangs share one."""

from collections.abc import Mapping

from msgspec.structs import replace

from podyard.scheduler.search.gangs.placement import Found
from podyard.scheduler.state.gangs import WAITING_FOR_GANG, Gang
from podyard.scheduler.values.unschedulable import Unschedulable


def no_quorum(
    gang: Gang, minimum: int, has: int, backed_off: Mapping[str, Unschedulable]
) -> Unschedulable:
    """Never Unschedulable, since no node would help."""
    message = f"Its gang needs {minimum} members, and has {has} so far."
    if gated := sum(1 for pod in gang.waiting.values() if pod.gates):
        message += f" Scheduling gates keep back {gated} more."
    if aside := [backed_off[uid].message for uid in gang.waiting if uid in backed_off]:
        message += f" An error keeps back {len(aside)} more. {min(aside)}"
    return Unschedulable(WAITING_FOR_GANG, message)


def no_room(
    gang: Gang, minimum: int, need: int, found: Found, obstacle: Unschedulable
) -> Unschedulable:
    """The reason is the obstacle's, so it is Unschedulable just when nodes would help."""
    if found.fitting is None:
        message = f"Its gang needs {minimum}, and some members are held. {obstacle.message}"
        return replace(obstacle, message=message)
    fitting = f"{'at most ' if found.at_most else ''}{minimum - need + found.fitting} would fit"
    if gang.topology:
        fitting += f" in one {gang.topology}"
    message = f"Its gang needs {minimum}, {fitting}. For the next member: {obstacle.message}"
    return replace(obstacle, message=message)
