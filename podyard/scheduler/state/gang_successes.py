"""Counts the members of a gang that have succeeded in its present run.

A name may be used again while the pods of an earlier run are still there. A success is of this run
if its controller still has a member, or if it ended after the present members were submitted.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from podyard.model.pod import Pod


class _Source(NamedTuple):
    """The members of one controller in one role, or one member that has no controller."""

    owner: str  # the controller's UID
    role: str
    uid: str = ""


class Successes:
    """The successes under one gang's name, and the controllers that still have members."""

    def __init__(self, recorded: Callable[[Pod], int]) -> None:
        """`recorded` returns how many successes a pod's controller has counted by itself."""
        self._recorded = recorded
        self._counts: Counter[_Source] = Counter()
        self._ended: dict[_Source, tuple[float, int]] = {}  # the last one's time and version
        self._unfinished: dict[_Source, dict[str, Pod]] = {}  # by UID
        self._witnessed: set[_Source] = set()  # they were seen to end during this run
        self._began: tuple[float, int] | None = None  # the earliest time and version of this run

    def add(self, pod: Pod, *, was_running: bool) -> None:
        """Count a member that has succeeded."""
        source, ended = _source(pod), (pod.ended or pod.started or pod.created, pod.version)
        self._counts[source] += 1
        if was_running:
            self._witnessed.add(source)
        self._ended[source] = max(self._ended.get(source, ended), ended)

    def remove(self, pod: Pod) -> None:
        """Stop counting a member that had succeeded."""
        source = _source(pod)
        self._counts[source] -= 1
        if not self._counts[source]:
            del self._counts[source], self._ended[source]

    def add_unfinished(self, pod: Pod) -> None:
        """Note a member that waits or runs."""
        self._unfinished.setdefault(_source(pod)._replace(uid=""), {})[pod.uid] = pod
        began = pod.workload.submitted if pod.controller else pod.created, pod.version
        self._began = min(self._began or began, began)

    def remove_unfinished(self, pod: Pod) -> None:
        """Note that a member no longer waits or runs."""
        source = _source(pod)._replace(uid="")
        del self._unfinished[source][pod.uid]
        if not self._unfinished[source]:
            del self._unfinished[source]

    def end_run_if_over(self) -> None:
        """Let the next member begin a new run, if none is unfinished."""
        if not self._unfinished:
            self._began = None
            self._witnessed.clear()

    def has_owner(self, uid: str) -> bool:
        """Return whether the controller has an unfinished member."""
        return any(source.owner == uid for source in self._unfinished)

    def by_role(self, minimum: int) -> Counter[str]:
        """Return the successes of this run."""
        own, doubtful = Counter[str](), Counter[str]()
        owners = {source.owner for source in self._unfinished} - {""}
        for source, count in self._counts.items():
            ended, began = self._ended[source], self._began or self._ended[source]
            if source.owner in owners or source in self._witnessed or ended[0] > began[0]:
                own[source.role] += count
            elif ended >= began or (ended[0] == began[0] and not source.owner):
                doubtful[source.role] += count  # times are whole seconds
        for source, pods in self._unfinished.items():
            if source.owner:  # a Job remembers the successes whose pods have been cleared away
                cleared = self._recorded(next(iter(pods.values()))) - self._counts[source]
                own[source.role] += max(cleared, 0)
        return own if doubtful.total() >= minimum else own + doubtful


def _source(pod: Pod) -> _Source:
    role = pod.gang.role if pod.gang else ""
    return _Source(pod.controller.uid, role) if pod.controller else _Source("", role, pod.uid)
