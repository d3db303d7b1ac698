"""Movable pods in the way of wide ones, on nodes of their own, for the fault harness.

Each round puts one small pod on every node, and then asks for whole nodes. The harness plays the
small pods' ReplicaSets, and ends the round once all are bound.
"""

import http.client
import threading
from collections import Counter
from contextlib import suppress

from tests.builders import node_manifest, pod_manifest
from tests.cluster.gang_churn import is_evicted
from tests.cluster.kube import Refused
from tests.cluster.stage import namespace
from tests.pure.yard import member_of

SETTINGS = {"defragmentation": {"after": "1s", "movesPerHour": 10_000}}

_NAMESPACE = "moves"
_PODS = f"/api/v1/namespaces/{_NAMESPACE}/pods"
_TAINT = {"key": "moves", "effect": "NoSchedule"}
_NODES = [f"moves-{number}" for number in range(4)]
_UNMARKED = _NODES[0]  # each small pod is named after the node on which it begins
_STEP_SECONDS = 0.3


class MoveChurn:
    def __init__(self, kube):
        self.broken_promises = []
        self.counts = Counter()
        self._kube = kube
        self._is_ending, self._is_last = False, False
        self._made, self._moved = set(), set()  # in this round, by name
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._kube.create(namespace(_NAMESPACE))
        for name in _NODES:
            self._kube.create(node_manifest(name, "4", labels={"pool": "moves"}, taints=[_TAINT]))
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def drain(self):
        """Go on with the last round, and return whether it has ended."""
        self._is_last = True
        self._step()
        return not (self._made or self._is_ending)

    def _run(self):
        while not self._stop.wait(_STEP_SECONDS):
            with suppress(OSError, Refused, http.client.HTTPException):
                self._step()

    def _step(self):
        pods = self._kube.list(_PODS)
        if self._is_ending:
            self._kube.delete(_PODS)
            self._is_ending = bool(pods)
        elif self._made or not self._is_last:
            self._go_on_with_round({pod["metadata"]["name"]: pod for pod in pods})

    def _go_on_with_round(self, pods):
        width = 1 + self.counts["rounds"] % 2
        self._moved.update(name for name, pod in pods.items() if is_evicted(pod))
        wanted = [*map(self._small, _NODES), *(self._wide(n, width) for n in range(width))]
        for manifest in wanted:
            self._made.add(name := manifest["metadata"]["name"])
            if name not in pods:
                self._kube.create(manifest)
        for name in self._moved & pods.keys():
            self._kube.delete(pods[name])
        if pods.keys() == self._made - self._moved and all(map(_is_bound, pods.values())):
            if _UNMARKED in self._moved or len(self._moved) > width:
                self.broken_promises.append(f"{sorted(self._moved)} were moved for {width} nodes")
            self.counts.update(rounds=1, moved=len(self._moved))
            self._made, self._moved, self._is_ending = set(), set(), True

    def _small(self, home):
        """Return the ReplicaSet's pod, or its replacement once that has been moved."""
        name = home
        while name in self._moved:
            name += "-next"
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
        owner |= {"name": home, "uid": home}
        marks = {} if home == _UNMARKED else {"podyard/movable": "true"}
        metadata = {"ownerReferences": [owner], "annotations": marks}
        return _pod(name, "1", metadata, nodeName=home if name == home else None)

    def _wide(self, number, width):
        gang = member_of(f"wide-{self.counts['rounds']}", width) if width > 1 else {}
        return _pod(f"wide-{number}", "4", gang)


def _is_bound(pod):
    return bool(pod["spec"].get("nodeName"))


def _pod(name, cpu, metadata, **fields):
    return pod_manifest(
        name,
        cpu,
        metadata=metadata | {"namespace": _NAMESPACE},
        nodeSelector={"pool": "moves"},
        tolerations=[{**_TAINT, "operator": "Exists"}],
        **fields,
    )
