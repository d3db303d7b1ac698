"""Why a gang waits. No message names a pod, so that equivalent gangs can share one."""

from msgspec.structs import replace

from podyard.scheduler.search.gangs.placement import Found
from podyard.scheduler.state.gangs import WAITING_FOR_GANG, Gang
from podyard.scheduler.values.unschedulable import Unschedulable


def no_capacity(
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
