"""Compares the nodes that we allow for pods with claims with a real kube-scheduler's."""

import json
import random
from dataclasses import dataclass

from podyard.model.kinds import DEVICE_CLASSES, NODES, PODS, RESOURCE_CLAIMS, RESOURCE_SLICES
from podyard.sandbox.devices import DEVICE_FLAGS
from tests.cluster.oracle import Comparison, feasible_to_kube_scheduler
from tests.pure.yard import scheduler_with
from tests.random_devices import NAMESPACE, RandomDevices

# If one node's devices for `All` break a constraint, kube-scheduler gives up on every node.
_ALL_AGAINST_A_CONSTRAINT = "because a claim constraint would not be satisfied"


@dataclass
class DeviceComparison(Comparison):
    gated: bool = False  # the control plane must then have DEVICE_FLAGS

    def run(self, plane, kube, seed, probe_count):
        made = RandomDevices(random.Random(seed), self.gated)
        labels = {"resource.kubernetes.io/admin-access": "true"}
        namespace = {"metadata": {"name": NAMESPACE, "labels": labels}}
        if not kube.get(f"/api/v1/namespaces/{NAMESPACE}"):
            kube.call("POST", "/api/v1/namespaces", namespace)
        kube.create_many(made.objects())
        for claim, allocation in made.held:
            kube.patch(kube.create(claim), {"status": {"allocation": allocation}}, "status")
        kube.create_many([each for n in range(probe_count) for each in made.probe(f"probe-{n}")])
        scheduler = scheduler_with([])
        for kind in (NODES, PODS, DEVICE_CLASSES, RESOURCE_SLICES, RESOURCE_CLAIMS):
            for item in kube.list(kind.path):
                scheduler.observe(kind.decode(json.dumps(item).encode()))
        scheduler.update_queue()
        flags = DEVICE_FLAGS if self.gated else ()
        theirs = feasible_to_kube_scheduler(
            plane, kube, probe_count, flags, _ALL_AGAINST_A_CONSTRAINT
        )
        self.compare(seed, scheduler, theirs)
