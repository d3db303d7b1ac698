"""Nodes and pods for the fault harness's scenarios, kept apart from the churn by a taint."""

import itertools
import time
from contextlib import suppress
from functools import partial

from tests.builders import node_manifest, pod_manifest
from tests.cluster.churn import name_of, priority_class
from tests.cluster.kube import NAMESPACES, Refused
from tests.storage_builders import storage_class
from tests.waiting import wait_for

NAMESPACE = "stage"
PATIENCE = 90  # seconds, for what takes one or two on an idle machine

_TAINT = {"key": "stage", "effect": "NoSchedule"}


def namespace(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def manifest_for(node, name, cpu="1", namespace=NAMESPACE, metadata=None, **spec):
    """Return the manifest of a pod that can run on this node and no other."""
    return pod_manifest(
        name,
        cpu,
        metadata={"namespace": namespace, **(metadata or {})},
        nodeSelector={"stage": node},
        tolerations=[{**_TAINT, "operator": "Exists"}],
        **spec,
    )


class Stage:
    """A scenario is a function of a Stage, and raises AssertionError if a promise is broken."""

    def __init__(self, installation):
        self.rig, self.kube = installation, installation.kube
        self.crowd = 0  # how many pods a hostile namespace has
        self._numbers = itertools.count()
        self._nodes, self._namespaces, self._killed = [], {NAMESPACE}, []
        classes = [priority_class("high", 50), priority_class("highest", 100)]
        self.kube.create_many([namespace(NAMESPACE), storage_class(), *classes])
        self._probe_node = self.node("1")
        self._nodes.clear()  # so that this one stays

    def play(self, scenario):
        self.rig.wait_whole()
        self.rig.worker_pids()
        supervisors = list(self.rig.supervisors.values())
        try:
            self.probe("before it began")
            scenario(self)
        finally:
            for each in self._namespaces:
                wait_for(partial(self._empty, each), f"the pods of {each} to go", 600)
            while self._nodes:
                self.kube.delete(f"/api/v1/nodes/{self._nodes.pop()}")
        ended = [s for s in supervisors if s.process.poll() is not None and s not in self._killed]
        assert not ended, f"podyard {ended[0].folder.name} exited"

    def _empty(self, name):
        with suppress(Refused):  # the API server gives up after a minute, which a crowd can take
            return self.kube.delete(f"{NAMESPACES}/{name}/pods")

    def kill_leader(self):
        self._killed.append(self.rig.leader())
        self._killed[-1].kill()
        self.rig.revive()

    def name(self, role):
        return f"{role}-{next(self._numbers)}"

    def node(self, cpu, pool=None, **allocatable):
        """Return a new node's name. Pods select it by that, or by `pool` if it is given."""
        name = self.name("stage")
        labels = {"stage": pool or name}
        self.kube.create(
            node_manifest(name, cpu, allocatable=allocatable, labels=labels, taints=[_TAINT])
        )
        self._nodes.append(name)
        return name

    def pod(self, role, node, cpu="1", **fields):
        """Create a pod that can run only on this node. It is deleted when the scenario ends."""
        manifest = manifest_for(node, self.name(role), cpu, **fields)
        self._namespaces.add(manifest["metadata"]["namespace"])
        return self.kube.create(manifest)

    def node_of(self, pod):
        return self.kube.get(pod)["spec"].get("nodeName")

    def is_evicted(self, pod):
        return "deletionTimestamp" in self.kube.get(pod)["metadata"]

    def wait(self, condition, what):
        return wait_for(condition, what, PATIENCE)

    def wait_bound(self, pod, when):
        self.wait(lambda: self.node_of(pod), f"{name_of(pod)} to be bound {when}")

    def wait_seen(self):
        """Wait until the leader has seen every write to a pod so far, which come in order."""
        marker = self.pod("marker", "nowhere", schedulerName="nobody")
        path = f"/v1/pods/{NAMESPACE}/{name_of(marker)}/explain"

        def seen():
            self.rig.revive()
            with suppress(OSError):
                return self.rig.leader().request(path)[0] == 200

        self.wait(seen, f"the leader to see {name_of(marker)}")

    def probe(self, when):
        """Require that a pod with an empty node of its own is bound."""
        probe = self.pod("probe", self._probe_node)
        self.wait_bound(probe, when)
        self.kube.delete(probe)

    def assert_left_waiting(self, pods, why):
        """Give podyard every chance to bind them. A slow machine can hide a fault, not make one."""
        self.probe(f"while {why}")
        time.sleep(0.5)
        self.probe(f"while {why}")  # a gang takes a dry run and then a bind
        for pod in pods:
            assert not self.node_of(pod), f"{name_of(pod)} was bound although {why}"
