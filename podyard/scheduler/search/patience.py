"""How long nodes are drained for a unit that waits behind pods with no time limit.

Nobody knows whether such a pod is a task or a notebook. So a young one is given a few minutes.
After that nothing is kept until every pod that was in the way has ended, which a notebook never
does. A stream of tasks does, and so shows how long its pods run: the next drain is long enough.
"""

import math
from dataclasses import dataclass

_FIRST_SECONDS = 300.0  # from the start of the oldest pod in the way
_MARGIN = 2  # over the run time that was seen
_MOST_GROWTH = 16  # from one drain to the next, since one long run may have been a notebook's


@dataclass(slots=True)
class Patience:
    """The drains that have been tried for one unit."""

    until: float = -math.inf  # when the latest drain ends
    _longest: float = _FIRST_SECONDS
    _gave_up: tuple[float, float] | None = None  # when, and the start of the oldest pod in the way

    def drains(self, now: float, oldest: float) -> bool:
        """Return whether to keep nodes on which the oldest pod in the way began at `oldest`."""
        if now < self.until:
            return True
        if self._gave_up is None:
            if self.until == -math.inf and now < oldest + _FIRST_SECONDS:
                self.until = oldest + _FIRST_SECONDS
            else:
                self._gave_up = now, oldest
        elif oldest > self._gave_up[0]:
            self._longest *= _MOST_GROWTH
            self.until = now + min(_MARGIN * (now - self._gave_up[1]), self._longest)
            self._gave_up = None
        return now < self.until
