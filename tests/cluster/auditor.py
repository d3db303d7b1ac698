"""An independent check that no bind ever over-commits a node. It shares no code with podyard.

It replays every write to pods and nodes in the order of their versions, which one etcd makes a
single order, so it judges each bind against the cluster as it stood at that moment. It also follows
each of podyard's evictions to the bind that it was for.
"""

import http.client
import threading
import time
from collections import Counter, defaultdict
from typing import ClassVar, NamedTuple

from kubernetes.utils import parse_quantity

from tests.cluster.kube import NODES, PODS, Refused
from tests.cluster.usage_audit import Times
from tests.waiting import wait_for

USEFUL, OVERTAKEN, WASTED = "led to a bind", "other room came first", "led to no bind"


def requests_of(pod):
    """Enough arithmetic for the pods that the tests make: containers, sidecars and init peaks."""

    def asked(container):
        requests = container.get("resources", {}).get("requests", {})
        return Counter({name: parse_quantity(amount) for name, amount in requests.items()})

    lasting, peak = Counter(), Counter()
    for container in pod["spec"].get("initContainers", []):
        if container.get("restartPolicy") == "Always":
            lasting += asked(container)
        else:
            peak |= lasting + asked(container)
    for container in pod["spec"]["containers"]:
        lasting += asked(container)
    return (lasting | peak) + Counter(pods=1)


def allocatable_of(node):
    return {k: parse_quantity(v) for k, v in node["status"].get("allocatable", {}).items()}


def occupies_node(pod):
    return pod["spec"].get("nodeName") and pod["status"]["phase"] not in ("Succeeded", "Failed")


def version_of(item):
    return int(item["metadata"]["resourceVersion"])


class PodState(NamedTuple):
    """What is kept of one version of a pod. A long run sees too many to keep them whole."""

    uid: str
    name: str
    phase: str
    node: str | None
    requests: dict | None  # None unless it holds room
    nominated: str | None  # the node, if the pod is podyard's
    preempted: bool  # by podyard
    namespace: str = ""
    times: Times | None = None  # None unless it is podyard's, and bound
    claims: tuple = ()  # the namespace and name of each ResourceClaim

    @classmethod
    def of(cls, pod):
        metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
        preempted = "deletionTimestamp" in metadata and any(
            c.get("reason") == "PreemptionByScheduler"
            and c.get("message", "").startswith("podyard")
            for c in status.get("conditions", ())
        )
        return cls(
            metadata["uid"],
            metadata["name"],
            status["phase"],
            spec.get("nodeName"),
            requests_of(pod) if occupies_node(pod) else None,
            status.get("nominatedNodeName") if spec["schedulerName"] == "podyard" else None,
            preempted,
            metadata.get("namespace", ""),
            Times.of(pod),
        )


class NodeState(NamedTuple):
    name: str
    allocatable: dict

    @classmethod
    def of(cls, node):
        return cls(node["metadata"]["name"], allocatable_of(node))


def audit_evictions(pods):
    """Return the victims' names by what came of their eviction, given pod states in order.

    An eviction is for the pods that are then nominated to the victim's node. A slow one may come
    after its nomination has ended, and is then for the last pod that was. A victim whose Binding
    was still on its way shows no node, so it may be for any pod that is nominated.
    """
    nominated, last_nominee, bound, evictions = {}, {}, {}, {}
    for at, pod in enumerate(pods):
        nominated.pop(pod.uid, None)
        if pod.node:
            bound.setdefault(pod.uid, (pod.node, at))
        elif pod.nominated:
            nominated[pod.uid] = pod.nominated
            last_nominee[pod.nominated] = last_nominee[None] = pod.uid
        if pod.preempted and pod.uid not in evictions:
            nominees = [uid for uid, node in nominated.items() if pod.node in (node, None)]
            evictions[pod.uid] = pod, at, nominees or [last_nominee.get(pod.node)]
    results = {USEFUL: [], OVERTAKEN: [], WASTED: []}
    for victim, evicted_at, nominees in evictions.values():
        binds = [bound[uid] for uid in nominees if uid in bound]
        used = any(victim.node in (node, None) and at > evicted_at for node, at in binds)
        results[USEFUL if used else OVERTAKEN if binds else WASTED].append(victim.name)
    return results


class Auditor:
    state_of: ClassVar = {PODS: PodState.of, NODES: NodeState.of}  # what it watches

    def __init__(self, kube):
        self.violations = []
        self.binds = 0
        self.evictions = {}  # victims' names, by what came of it
        self.phases = {}  # each pod's last, by UID
        self.seen_bound = set()  # UIDs, as the watch shows them; the rest is worked out at the end
        self.gaps = 0  # times that a watch could not be resumed, so that some steps went unseen
        self._kube = kube
        self._steps = []
        self._seen = dict.fromkeys(self.state_of, 0)
        self._done = threading.Event()

    def __enter__(self):
        for path in self.state_of:
            self._relist(path)
            threading.Thread(target=self._follow, args=[path], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Judge all that has happened."""
        if self._done.is_set():
            return
        try:
            self._catch_up()
        finally:
            self._done.set()
            self._replay()

    def history(self):
        """Return every step in order: its version, when it was seen, change, path and states."""
        return sorted(self._steps, key=lambda step: step[0])

    def _catch_up(self):
        try:
            newest = {
                path: max(map(version_of, self._kube.list(path)), default=0) for path in self._seen
            }
        except OSError:  # the test has left the API server stopped
            return
        wait_for(lambda: all(self._seen[p] >= newest[p] for p in newest), "the auditor's watches")

    def _relist(self, path):
        found = self._kube.call("GET", path)
        self._note(path, version_of(found), "LISTED", found["items"])

    def _note(self, path, version, change, items):
        self._steps.append((version, time.time(), change, path, [*map(self.state_of[path], items)]))
        self._seen[path] = version

    def _follow(self, path):
        while not self._done.is_set():
            try:
                for change, item in self._kube.watch(path, 5, resourceVersion=self._seen[path]):
                    if self._done.is_set():
                        return
                    if change == "ERROR":
                        self.gaps += 1
                        self._relist(path)
                        break
                    self._note(path, version_of(item), change, [item])
                    if path == PODS and item["spec"].get("nodeName"):
                        self.seen_bound.add(item["metadata"]["uid"])
            except (OSError, ValueError, Refused, http.client.HTTPException):
                self._done.wait(0.05)  # the API server is restarting

    def _replay(self):
        nodes, unbound, residents, pods = {}, set(), defaultdict(dict), []
        for version, _, change, path, states in self.history():
            self._step(version, change, path, states)
            if path == NODES:
                nodes |= dict(states)
            if path != PODS:
                continue
            pods += (
                [pod._replace(nominated=None) for pod in states] if change == "DELETED" else states
            )
            if change == "LISTED":
                residents.clear()
            landed = []
            for pod in states:
                residents[pod.node].pop(pod.uid, None)
                self.phases[pod.uid] = pod.phase
                if not pod.node:
                    unbound.add(pod.uid)
                elif change != "DELETED" and pod.requests:
                    residents[pod.node][pod.uid] = pod.requests
                    if pod.uid in unbound or (change == "LISTED" and self.gaps):
                        unbound.discard(pod.uid)
                        landed.append(pod)
            for pod in landed:
                self._judge(version, pod, nodes, residents)
        self.evictions = audit_evictions(pods)

    def _step(self, version, change, path, states):
        """Follow one step of the replay, for an auditor that watches more."""

    def _judge(self, version, pod, nodes, residents):
        self.binds += 1
        used = sum(residents[pod.node].values(), Counter())
        for resource in pod.requests:
            if used[resource] > (room := nodes.get(pod.node, {}).get(resource, 0)):
                self.violations.append(
                    f"version {version}: {pod.name} takes {pod.node} "
                    f"to {used[resource]} {resource} of {room}"
                )
