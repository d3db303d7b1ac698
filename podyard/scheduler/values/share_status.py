"""How much of the cluster a namespace holds."""

from collections.abc import Mapping

from podyard.model.meta import Value


class ShareStatus(Value, frozen=True):
    """A namespace's usage, counting allocations as well as bound pods."""

    dominant: float  # the largest part that it holds of any one resource
    weighted: float  # that part over its weight; the lowest goes next
    used: Mapping[str, int]
    caps: Mapping[str, int]
