"""What is in use of each device, and whether one more use would fit."""

from collections import Counter
from collections.abc import Iterable

from podyard.model.devices.claims import DeviceId, Use
from podyard.model.devices.requests import Capacities
from podyard.scheduler.state.devices.inventory import Offered


class Usage:
    """A sum of uses. It goes by names alone, so it holds while slices come and go."""

    def __init__(self) -> None:
        self._whole: Counter[DeviceId] = Counter()
        self._shares: Counter[DeviceId] = Counter()
        self._consumed: Counter[tuple[DeviceId, str]] = Counter()

    def add(self, uses: Iterable[Use], sign: int = 1) -> None:
        """Count these uses, or with a sign of -1 take them back. Admin access takes nothing."""
        for use in uses:
            if not use.admin_access:
                self.count(use.device, use.share, sign)

    def count(self, device: DeviceId, share: Capacities | None, sign: int) -> None:
        """Count one use of a share of the device, or of all of it."""
        users = self._whole if share is None else self._shares
        users[device] += sign
        if not users[device]:
            del users[device]
        for name, amount in share or ():
            self._consumed[device, name] += sign * amount
            if not self._consumed[device, name]:
                del self._consumed[device, name]

    def admits(self, offered: Offered, share: Capacities | None) -> bool:
        """Return whether the share of the device, or all of it, is free."""
        device, whole, shares = offered.id, self._whole, self._shares
        if device in whole:
            return False
        if device in shares:  # it draws on its counters already
            capacity = offered.device.capacity
            return share is not None and all(
                name in capacity and self._consumed[device, name] + amount <= capacity[name].size
                for name, amount in share
            )
        for size, taken_by in offered.counters:
            drawn = sum(n for other, n in taken_by.items() if other in whole or other in shares)
            if drawn + taken_by[device] > size:
                return False
        return True
