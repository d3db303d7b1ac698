"""What the scheduler tells its driver of a gang that has been degraded for too long."""

from podyard.model.meta import Value
from podyard.model.pod import Pod


class ExpiredGang(Value, frozen=True):
    """A gang that has run below its minimum for `gang.completeWithin`."""

    key: str
    members: list[Pod]  # those that run
    unmarked: list[Pod]  # the members that are not yet marked as abandoned
    evict: bool  # if so, it is reported again until its members have gone
    is_news: bool  # it has not been reported before
    message: str
