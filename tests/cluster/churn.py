"""A workload that keeps a small cluster nearly full, with more always waiting."""

import http.client
import itertools
import random
import threading
from collections import Counter
from contextlib import suppress

from podyard.text import timestamp
from tests.builders import node_manifest, pod_manifest
from tests.cluster.auditor import occupies_node, requests_of
from tests.cluster.gang_churn import DEFINITIONS, GangChurn, gang_of, labels_of
from tests.cluster.kube import Refused, pod_path
from tests.cluster.outcomes import main_container

NODE_COUNT, NODE_CPUS = 12, 8
_NODES = [f"node-{i}" for i in range(NODE_COUNT)]
CHURN_PODS = "/api/v1/namespaces/default/pods"
_WAITING = 12
_STEP_SECONDS = 0.15
_API_IS_DOWN = (OSError, Refused, http.client.HTTPException)


def name_of(pod):
    return pod["metadata"]["name"]


def priority_class(name, value, **fields):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return {**kind, "metadata": {"name": name}, "value": value, **fields}


def ended(phase):
    """The status with which a kubelet ends a pod."""
    end = {"exitCode": int(phase == "Failed"), "finishedAt": timestamp()}
    return {"phase": phase, "containerStatuses": main_container({"terminated": end})}


def may_preempt(pod):
    return pod["spec"].get("priorityClassName") == "preempting"


class Churn:
    def __init__(self, kube, seed, on_create):
        self.created = 0
        self.gangs = GangChurn(kube, seed)
        self._kube, self._random, self._on_create = kube, random.Random(seed), on_create
        self._numbers = itertools.count()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        # A later pod that outranks the rest makes a new leader choose differently from the old.
        self._kube.create(priority_class("urgent", 9, preemptionPolicy="Never"))
        self._kube.create(priority_class("preempting", 5))  # below the gangs, which it must spare
        self._kube.create_many(
            node_manifest(name, str(NODE_CPUS), labels=labels_of(name)) for name in _NODES
        )
        self._kube.create_many(DEFINITIONS)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def left_out(self):
        """The pods and gangs that wait although there is room for them, and partial gangs."""
        pods, used = self._without_victims(self._kube.list(CHURN_PODS)), Counter()
        for pod in filter(occupies_node, pods):
            used[pod["spec"]["nodeName"]] += requests_of(pod)["cpu"]
        most_free = NODE_CPUS - min(used[f"node-{i}"] for i in range(NODE_COUNT))
        waiting = (pod for pod in pods if not (pod["spec"].get("nodeName") or gang_of(pod)))
        gangs = self.gangs.unsettled(pods, {name: NODE_CPUS - used[name] for name in _NODES})
        return gangs + [name_of(pod) for pod in waiting if requests_of(pod)["cpu"] <= most_free]

    def make_way(self):
        """Delete all but the waiting pods that may preempt, and return whether none is left.

        Any other pod may take room that was made for one of these while no daemon led. Once each
        has been bound, an eviction with no bind cannot be put down to the end of the run.
        """
        pods = self._kube.list(CHURN_PODS)
        for pod in pods:
            if pod["spec"].get("nodeName") or not may_preempt(pod):
                self._kube.delete(pod_path(name_of(pod)))
        return not pods

    def _without_victims(self, pods):
        """End the pods that were preempted, as their kubelets would, and return the others."""
        victims = [p for p in pods if "deletionTimestamp" in p["metadata"] and not gang_of(p)]
        for victim in victims:
            self._kube.delete(pod_path(name_of(victim)))
        return [pod for pod in pods if pod not in victims]

    def _run(self):
        while not self._stop.wait(_STEP_SECONDS):
            with suppress(*_API_IS_DOWN):
                self._step()

    def _step(self):
        kube, rng = self._kube, self._random
        pods = self._without_victims(kube.list(CHURN_PODS))
        self.gangs.step(pods)
        pods = [pod for pod in pods if not gang_of(pod)]
        running = {name_of(pod): pod for pod in pods if occupies_node(pod)}
        waiting = {name_of(pod): pod for pod in pods if not pod["spec"].get("nodeName")}
        for name in {name_of(pod) for pod in pods}.difference(running, waiting):
            kube.delete(pod_path(name))
        for _ in range(_WAITING - len(waiting)):
            self._create(f"pod-{next(self._numbers)}")
        if len(running) > 2 * NODE_COUNT:
            for name in rng.sample(list(running), 2):
                if rng.random() < 0.7:
                    # At this version, since a pod that was preempted first counts as deleted.
                    metadata = {"resourceVersion": running[name]["metadata"]["resourceVersion"]}
                    status = ended(rng.choice(["Succeeded", "Failed"]))
                    kube.patch(pod_path(name), {"metadata": metadata, "status": status}, "status")
                else:
                    kube.delete(pod_path(name))
        if waiting and (luck := rng.random()) < 0.3:
            name = rng.choice(list(waiting))
            if luck < 0.1 and not may_preempt(waiting[name]):
                kube.delete(pod_path(name))
                self._create(name)
            else:
                kube.patch(pod_path(name), {"metadata": {"annotations": {"edit": str(luck)}}})

    def _create(self, name):
        [rank] = self._random.choices(["urgent", "preempting", None], [3, 1, 6])
        cpu = str(self._random.randint(1, 4))
        pod = self._kube.create(pod_manifest(name, cpu, priorityClassName=rank))
        self.created += 1
        self._on_create(pod)
