"""Why a gang waits. No message names a pod, so that equivalent gangs can share one."""

from collections.abc import Mapping

from msgspec.structs import replace

from podyard.scheduler.search.gangs.placement import Found
from podyard.scheduler.state.gangs import WAITING_FOR_GANG, Gang
from podyard.scheduler.values.unschedulable import Unschedulable


def no_quorum(
    gang: Gang, minimum: int, has: int, backed_off: Mapping[str, Unschedulable]
) -> Unschedulable:
    """Return the reason of a gang with too few members. It is not one that autoscalers act on."""
    message = f"Its gang needs {minimum} members, and has {has} so far."
    if gated := sum(1 for pod in gang.waiting.values() if pod.gates):
        message += f" Scheduling gates keep back {gated} more."
    if errors := [backed_off[uid].message for uid in gang.waiting if uid in backed_off]:
        message += f" An error keeps back {len(errors)} more. {min(errors)}"
    return Unschedulable(WAITING_FOR_GANG, message)


def no_room(
    gang: Gang, minimum: int, need: int, found: Found, obstacle: Unschedulable
) -> Unschedulable:
    """Return why a gang does not fit. The reason is the obstacle's, for autoscalers to act on."""
    if obstacle.reason == WAITING_FOR_GANG:  # Its search was outdated, so there is no count.
        return obstacle
    if found.fitting is None:
        message = f"Its gang needs {minimum}, and some members are held. {obstacle.message}"
        return replace(obstacle, message=message)
    fitting = f"{'at most ' if found.at_most else ''}{minimum - need + found.fitting} would fit"
    if gang.topology:
        fitting += f" in one {gang.topology}"
    message = f"Its gang needs {minimum}, {fitting}. For the next member: {obstacle.message}"
    return replace(obstacle, message=message)
