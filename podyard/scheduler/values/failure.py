"""Why an allocation did not lead to a bind, and how long its pod should back off."""

from podyard.model.meta import Value
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable
from podyard.text import one_line


class Failure(Value, frozen=True):
    """A pod's backoff starts at a second, and doubles with each failure up to `longest`."""

    why: Unschedulable  # what the pod is told meanwhile
    longest: float = 30.0  # with 0 the failure is not counted, and only `at_least` applies
    at_least: float = 0.0  # such as a server's Retry-After; an infinite backoff never ends
    avoid_node: str = ""  # a node that the pod should try last from now on
    passing: bool = False  # the pod is not to blame, so it keeps its right to preempt
    after_eviction: bool = False  # its nomination has cost some victims, as a failed bind would

    @classmethod
    def crash(cls, error: Exception) -> "Failure":
        """Return the failure of a pod for which podyard's own code has raised the error."""
        cause = f"{type(error).__name__}: {one_line(error)[:200]}"
        message = f"podyard failed on this pod ({cause}), and will try it again; see its log."
        return cls(Unschedulable(SCHEDULER_ERROR, message), longest=60.0)
