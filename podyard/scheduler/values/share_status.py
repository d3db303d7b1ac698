"""How much of the cluster a share or one of its users holds, is owed, and waits for."""

from podyard.model.meta import Value
from podyard.scheduler.values.share_tree import Amounts


class UserStatus(Value, frozen=True):
    """One user's part of a share."""

    user: str  # empty for the pods of one namespace that name none
    namespaces: tuple[str, ...]  # of the pods that are counted
    used: Amounts
    waiting: Amounts
    past_use: float


class ShareStatus(Value, frozen=True):
    """A share's use, counting its children, and allocations as well as bound pods."""

    name: str
    parent: str | None
    weight: float
    effective_weight: float  # as past use tilts it
    guarantee: Amounts  # as it is scaled down
    stated_guarantee: Amounts
    caps: Amounts
    user_caps: Amounts
    used: Amounts
    borrowed: Amounts
    waiting: Amounts
    dominant: float  # the largest part that it holds of any one resource
    weighted: float  # what its guarantee leaves of that, over its effective weight
    past_use: float  # the decayed average of `dominant`
    users: tuple[UserStatus, ...] = ()
