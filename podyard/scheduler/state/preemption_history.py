"""What went wrong with earlier preemptions, so that they are not simply repeated."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable

from podyard.model.pod import Pod
from podyard.scheduler.values.preemptor import Preemptor

REMEMBERED_SECONDS = 600.0
_FIRST_PAUSE_SECONDS = 120.0  # after victims have twice failed to leave

BIND_FAILED = "its bind failed after it last did"
VICTIMS_STAYED = "the pods that it evicted have not left"


class PreemptionHistory:
    """Recent failures, by victim and by preemptor."""

    def __init__(self) -> None:
        self.refused_deletions: Counter[str] = Counter()  # by the victim's UID
        self.barred: dict[str, tuple[float, str]] = {}  # until when each may not evict, and why
        self.next_of_age = math.inf  # when a borrower that some unit waits for may be reclaimed
        self._refused_until: dict[str, float] = {}
        self._have_evicted: set[str] = set()
        self._failures: dict[str, Counter[str]] = defaultdict(Counter)  # by preemptor and cause

    def deletion_refused(self, uid: str, now: float) -> None:
        """Make the pod the last choice of victim for a while."""
        self.refused_deletions[uid] += 1
        self._refused_until[uid] = now + REMEMBERED_SECONDS

    def evicted_for(self, pod: Pod) -> None:
        """Note that victims were evicted for the pod or its gang."""
        self._have_evicted.add(preemptor_key(pod))

    def bind_failed(self, pod: Pod, now: float) -> bool:
        """Bar the pod if it has evicted, for twice as long each time. Return whether it had."""
        key = preemptor_key(pod)
        if key not in self._have_evicted:
            return False
        self._have_evicted.remove(key)
        earlier = self._count(key, BIND_FAILED)
        self.barred[key] = now + REMEMBERED_SECONDS * 2**earlier, BIND_FAILED
        return True

    def victims_stayed(self, pod: Pod, now: float) -> None:
        """Bar the pod if its victims have failed to leave before, for twice as long each time."""
        key = preemptor_key(pod)
        if earlier := self._count(key, VICTIMS_STAYED):
            self.barred[key] = now + _FIRST_PAUSE_SECONDS * 2 ** (earlier - 1), VICTIMS_STAYED

    def bars(self, pod: Pod) -> str | None:
        """Return why the pod or its gang may not evict for the time being, or None if it may."""
        bar = self.barred.get(preemptor_key(pod))
        return bar[1] if bar else None

    def expire(self, now: float, waits: Callable[[str], bool]) -> bool:
        """Forget what is old, and preemptors that no longer wait. Return whether a bar ran out."""
        for uid in [uid for uid, until in self._refused_until.items() if until <= now]:
            del self.refused_deletions[uid], self._refused_until[uid]
        self._have_evicted = set(filter(waits, self._have_evicted))
        for key in [key for key in self._failures if not waits(key)]:
            del self._failures[key]
            self.barred.pop(key, None)
        lifted = [key for key, (until, _) in self.barred.items() if until <= now]
        for key in lifted:
            del self.barred[key]
        return bool(lifted)

    def records(self) -> list[Preemptor]:
        """Return what the next leader must know of each preemptor."""
        failures, evicted = self._failures, self._have_evicted
        return [
            Preemptor(key, key in evicted, dict(failures.get(key, {})), self.barred.get(key))
            for key in sorted(evicted | failures.keys())
        ]

    def restore(self, record: Preemptor) -> None:
        """Go on from an earlier leader's record."""
        (self._have_evicted.add if record.has_evicted else self._have_evicted.discard)(record.key)
        self._failures[record.key] = Counter(record.failures)
        if record.barred:
            self.barred[record.key] = record.barred

    def _count(self, key: str, cause: str) -> int:
        """Count a failure, and return how many of its kind came before."""
        self._failures[key][cause] += 1
        return self._failures[key][cause] - 1


def preemptor_key(pod: Pod) -> str:
    """Return the key of the pod's gang, since a gang preempts as one, or else the pod's UID."""
    return pod.gang.key if pod.gang else pod.uid
