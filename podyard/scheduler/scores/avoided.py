"""Nodes that are tried last for a while, because pods keep failing there or binds were refused.

This only ranks. A node that is avoided still takes a pod that fits nowhere else.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.topology.domain_counts import Counts
from podyard.scheduler.values.avoidance import AVOID_SECONDS, AvoidedFor

FAILURES_OF_ONE_OWNER, FAILURES_OF_MANY = 2, 5

_EVERYONE = ""  # in place of the UID of a pod or of its controller, or a namespace's key
_OWN_LIMITS = ("DeadlineExceeded", "OOMKilled")  # a pod meets these on any node


@dataclass(slots=True)
class _Marks:
    """The nodes that one pod, one owner's or namespace's pods, or all pods avoid."""

    times: Counter[str] = field(default_factory=Counter)  # how often each has earned it
    until: dict[str, float] = field(default_factory=dict)


class Avoided:
    """The refused binds and the runs of failed pods, by node."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._marks: dict[str, _Marks] = {}  # by UID
        # By node: the namespace's key and the owner of each of the last pods, if they failed.
        self._failed: dict[str, list[tuple[str, str]]] = {}
        self._revision = 0
        self._expire_at = 0.0

    def refused(self, uid: str, node: str) -> None:
        """Try the node last for this pod, whose bind to it was refused."""
        self._mark(uid, node)

    def ended(self, pod: Pod) -> AvoidedFor | None:
        """Count a pod's end for its node. Return for whom that node is now avoided, if for any.

        One owner's failures count only for that owner, since its program may fail anywhere, and
        one namespace's only for that namespace, so that no tenant can mark a node for the rest.
        """
        node, namespace, owner = pod.node, _namespace(pod), _owner(pod)
        if pod.phase == "Succeeded" and not pod.trouble:
            self._failed.pop(node, None)
            for uid in (owner, namespace, _EVERYONE):
                self._unmark(uid, node)
            return None
        if pod.trouble and pod.trouble.reason in _OWN_LIMITS:
            return None
        run = self._failed[node] = [*self._failed.get(node, ()), (namespace, owner)]
        del run[:-FAILURES_OF_MANY]
        if len(run) == FAILURES_OF_MANY and len(set(run)) > 1:
            if all(each == namespace for each, _ in run):
                self._mark(namespace, node)
                return AvoidedFor.NAMESPACE
            self._mark(_EVERYONE, node)
            return AvoidedFor.EVERYONE
        if run.count((namespace, owner)) >= FAILURES_OF_ONE_OWNER:
            self._mark(owner, node)
            return AvoidedFor.OWNER
        return None

    def forget_node(self, node: str) -> None:
        """Forget the failures on a node that has gone, since another may take its name."""
        self._failed.pop(node, None)
        for uid in list(self._marks):
            self._unmark(uid, node)

    def key(self, pod: Pod) -> tuple[Hashable, ...]:
        """Return a value that is equal for pods that avoid the same nodes, and empty for none."""
        if not self._marks:
            return ()
        uids = self._marked(pod)
        return (self._revision, *uids) if uids else ()

    def times(self, pod: Pod) -> Counter[str]:
        """Return how often each node has given the pod a cause to avoid it."""
        return sum((self._marks[uid].times for uid in self._marked(pod)), Counter())

    def refusals(self, pod: Pod, node: str | None = None) -> int:
        """Return how many of the pod's binds were refused lately, on one node or on all."""
        marks = self._marks.get(pod.uid)
        if marks is None:
            return 0
        return marks.times.total() if node is None else marks.times[node]

    def _marked(self, pod: Pod) -> list[str]:
        if self._cluster.now >= self._expire_at:
            self._expire()
        uids = dict.fromkeys((_EVERYONE, _namespace(pod), _owner(pod), pod.uid))
        return [uid for uid in uids if uid in self._marks]

    def _mark(self, uid: str, node: str) -> None:
        marks = self._marks.setdefault(uid, _Marks())
        marks.times[node] += 1
        marks.until[node] = self._cluster.now + AVOID_SECONDS
        self._revision += 1

    def _unmark(self, uid: str, node: str) -> None:
        marks = self._marks.get(uid)
        if marks and node in marks.until:
            del marks.times[node], marks.until[node]
            if not marks.until:
                del self._marks[uid]
            self._revision += 1

    def _expire(self) -> None:
        now = self._cluster.now
        self._expire_at = now + AVOID_SECONDS / 60
        for uid, marks in list(self._marks.items()):
            for node in [node for node, until in marks.until.items() if until <= now]:
                self._unmark(uid, node)


def times(cluster: Cluster, pod: Pod) -> Counts | None:
    """Return, for each node, how often it has given the pod a cause to avoid it."""
    avoided, table = cluster.index(Avoided), cluster.table
    if not (which := avoided.key(pod)):
        return None

    def compute() -> Counts:
        column = np.zeros(len(table), dtype=np.int32)
        for node, count in avoided.times(pod).items():
            if node in table.row_of:
                column[table.row_of[node]] = count
        return column

    return table.fixed(("avoided", which), compute)


def shuffled(cluster: Cluster, pod: Pod) -> Counts | None:
    """Return the nodes in a new order for a pod whose binds were refused more than once.

    The next best node is likely to be like the last. If a policy refuses a thousand such nodes,
    trying them in turn would take hours.
    """
    refusals = cluster.index(Avoided).refusals(pod)
    if refusals < 2:
        return None
    random = np.random.default_rng((crc32(pod.uid.encode()), refusals))
    return random.permutation(len(cluster.table)).astype(np.int32)


def _namespace(pod: Pod) -> str:
    return f"namespace/{pod.namespace}"


def _owner(pod: Pod) -> str:
    return pod.controller.uid if pod.controller and pod.controller.uid else pod.uid
