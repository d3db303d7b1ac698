"""Keeping a pod out of the line after something has failed for it, for longer each time."""

from podyard.backoff import backoff
from podyard.daemon.core.context import DaemonContext
from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable
from podyard.text import one_line

log = Log(__name__)


class PodBackoff:
    """Failures of one kind. Each pod's are counted for as long as it is pending."""

    def __init__(self, context: DaemonContext, longest: float) -> None:
        self._context, self._longest = context, longest
        self._counts: dict[str, int] = {}  # by UID
        self._last_crash = ""
        context.pods.subscribe(self._pod_changed, self._pod_changed)

    def stand_aside(self, pod: Pod, wait: Unschedulable, at_least: float = 0.0) -> None:
        """End the pod's claim, so that those behind it get a chance at the room."""
        self._context.stand_aside(pod, wait, max(at_least, self.note(pod.uid)))

    def crashed(self, pod: Pod, error: Exception) -> None:
        """Set aside a pod with no Binding out, for which our own code has raised the error."""
        cause = f"{type(error).__name__}: {one_line(error)[:200]}"
        if cause != self._last_crash:  # a thousand alike pods need one traceback
            log.exception("cannot handle a pod", pod=pod.full_name)
        self._last_crash = cause
        message = f"podyard failed on this pod ({cause}), and will try it again; see its log."
        self.stand_aside(pod, Unschedulable(SCHEDULER_ERROR, message))

    def note(self, uid: str) -> float:
        """Count one more. The seconds for which the pod should now wait."""
        count = self._counts[uid] = self._counts.get(uid, 0) + 1
        return backoff(count, 1.0, self._longest)

    def readmit_all(self) -> None:
        for uid in self._counts:
            self._context.scheduler.end_backoff(uid)

    def _pod_changed(self, pod: Pod) -> None:
        if self._counts and pod.uid not in self._context.scheduler.pending:
            self._counts.pop(pod.uid, None)
