"""Keeping a pod out of the line after something has failed for it, for longer each time."""

from podyard.backoff import backoff
from podyard.daemon.hub import Hub
from podyard.model.pod import Pod
from podyard.placement.waits import Wait


class Setbacks:
    """Failures of one kind. Each pod's are counted for as long as it is pending."""

    def __init__(self, hub: Hub, longest: float) -> None:
        self._hub, self._longest = hub, longest
        self._counts: dict[str, int] = {}  # by UID
        hub.pods.subscribe(self._pod_changed, self._pod_changed)

    def stand_aside(self, pod: Pod, wait: Wait, at_least: float = 0.0) -> None:
        """End the pod's claim, so that those behind it get a chance at the room."""
        self._hub.stand_aside(pod, wait, max(at_least, self.note(pod.uid)))

    def note(self, uid: str) -> float:
        """Count one more. The seconds for which the pod should now wait."""
        count = self._counts[uid] = self._counts.get(uid, 0) + 1
        return backoff(count, 1.0, self._longest)

    def readmit_all(self) -> None:
        for uid in self._counts:
            self._hub.engine.readmit(uid)

    def _pod_changed(self, pod: Pod) -> None:
        if self._counts and pod.uid not in self._hub.engine.pending:
            self._counts.pop(pod.uid, None)
