"""Pods with claims that come, go and preempt, on nodes of their own, for the fault harness."""

import http.client
import itertools
import random
import threading
from contextlib import suppress

from tests.builders import node_manifest
from tests.cluster.auditor import occupies_node
from tests.cluster.churn import ended, may_preempt, name_of
from tests.cluster.kube import Refused
from tests.cluster.stage import namespace
from tests.device_builders import (
    asking,
    at_least,
    claim,
    device,
    device_class,
    pod_with,
    resource_slice,
    template,
)

NAMESPACE = "devices"
_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
_TAINT = {"key": "devices", "effect": "NoSchedule"}
_NODES = [f"devices-{number}" for number in range(4)]
_TEMPLATES = {
    "one": asking(1),
    "two": asking(2),
    "large": asking(1, at_least("80Gi")),
    "either": [asking(2, at_least("80Gi")), asking(1)],
}
_SHARED = ["shared-0", "shared-1"]
_WAITING, _RUNNING = 6, 6
_STEP_SECONDS = 0.3


class DeviceChurn:
    """It needs the priority classes of `Churn`, and Kubernetes' controller of ResourceClaims."""

    def __init__(self, kube, seed):
        self.created = 0
        self._kube, self._random, self._numbers = kube, random.Random(seed), itertools.count()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        gpus = [device(f"gpu-{n}", "80Gi" if n % 2 else "40Gi") for n in range(4)]
        self._kube.create(namespace(NAMESPACE))
        self._kube.create_many(
            [
                device_class(),
                *(node_manifest(n, "64", labels={"pool": "dra"}, taints=[_TAINT]) for n in _NODES),
                *(resource_slice(node, gpus) for node in _NODES),
                *(template(*each, namespace=NAMESPACE) for each in _TEMPLATES.items()),
                *(claim(name, namespace=NAMESPACE) for name in _SHARED),
            ]
        )
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def drain(self):
        """Delete the pods that are bound, and return whether none is left to bind."""
        pods = self._kube.list(_PODS)
        for pod in pods:
            if pod["spec"].get("nodeName"):
                self._kube.delete(pod)
        return not pods

    def _run(self):
        while not self._stop.wait(_STEP_SECONDS):
            with suppress(OSError, Refused, http.client.HTTPException):
                self._step()

    def _step(self):
        kube, rng, running, waiting = self._kube, self._random, [], []
        for pod in kube.list(_PODS):
            if not pod["spec"].get("nodeName"):
                waiting.append(pod)
            elif occupies_node(pod) and "deletionTimestamp" not in pod["metadata"]:
                running.append(pod)
            else:
                kube.delete(pod)
        for _ in range(_WAITING - len(waiting)):
            self._create()
        if len(running) > _RUNNING:
            kube.patch(rng.choice(running), {"status": ended("Succeeded")}, "status")
        if waiting and rng.random() < 0.1 and not may_preempt(pod := rng.choice(waiting)):
            kube.delete(f"{_PODS}/{name_of(pod)}")

    def _create(self):
        rng = self._random
        [rank] = rng.choices(["urgent", "preempting", None], [3, 1, 6])
        shared = [rng.choice(_SHARED)] if rng.random() < 0.2 else []
        manifest = pod_with(
            f"device-{next(self._numbers)}",
            *shared,
            templates=[] if shared else [rng.choice(list(_TEMPLATES))],
            metadata={"namespace": NAMESPACE},
            nodeSelector={"pool": "dra"},
            tolerations=[{**_TAINT, "operator": "Exists"}],
            priorityClassName=rank,
        )
        self._kube.create(manifest)
        self.created += 1
