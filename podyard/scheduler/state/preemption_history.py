"""What went wrong with earlier preemptions, so that they are not simply repeated."""

from collections import Counter
from collections.abc import Callable

from podyard.model.pod import Pod

REMEMBERED_SECONDS = 600.0


class History:
    """Recent failures, by victim and by preemptor. A preemptor goes by its UID or gang's key."""

    def __init__(self) -> None:
        self.rejections: Counter[str] = Counter()  # by the victim's UID
        self.barred: dict[str, float] = {}  # until when each preemptor may not evict
        self._refused_until: dict[str, float] = {}
        self._have_evicted: set[str] = set()
        self._times_barred: Counter[str] = Counter()

    def deletion_refused(self, uid: str, now: float) -> None:
        """Make the pod the last choice of victim for a while."""
        self.rejections[uid] += 1
        self._refused_until[uid] = now + REMEMBERED_SECONDS

    def evicted_for(self, pod: Pod) -> None:
        """Note that victims were evicted for the pod or its gang."""
        self._have_evicted.add(_key(pod))

    def bind_failed(self, pod: Pod, now: float) -> bool:
        """Bar the pod if it has evicted, for twice as long each time. Return whether it had."""
        key = _key(pod)
        if key not in self._have_evicted:
            return False
        self._have_evicted.remove(key)
        self.barred[key] = now + REMEMBERED_SECONDS * 2 ** self._times_barred[key]
        self._times_barred[key] += 1
        return True

    def bars(self, pod: Pod) -> bool:
        """Return whether the pod or its gang may not evict for the time being."""
        return _key(pod) in self.barred

    def expire(self, now: float, waits: Callable[[str], bool]) -> bool:
        """Forget what is old, and preemptors that no longer wait. Return whether a bar ran out."""
        for uid in [uid for uid, until in self._refused_until.items() if until <= now]:
            del self.rejections[uid], self._refused_until[uid]
        self._have_evicted = set(filter(waits, self._have_evicted))
        for key in [key for key in self._times_barred if not waits(key)]:
            del self._times_barred[key]
            self.barred.pop(key, None)
        lifted = [key for key, until in self.barred.items() if until <= now]
        for key in lifted:
            del self.barred[key]
        return bool(lifted)


def _key(pod: Pod) -> str:
    return pod.gang.key if pod.gang else pod.uid
