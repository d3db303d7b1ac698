"""An independent check that no device is given out twice. It shares no code with podyard."""

import json
from collections import Counter, defaultdict
from typing import ClassVar

from kubernetes.utils import parse_quantity

from tests.cluster.auditor import Auditor, PodState, occupies_node
from tests.cluster.kube import PODS
from tests.device_builders import CLAIMS

SLICES = "/apis/resource.k8s.io/v1/resourceslices"


def _pod_state(pod):
    """Leave out the resources that a claim serves, which no node reports."""
    state = PodState.of(pod)
    served = pod["status"].get("extendedResourceClaimStatus", {})
    for mapping in served.get("requestMappings", ()) if occupies_node(pod) else ():
        state.requests.pop(mapping["resourceName"], None)
    names = [each.get("resourceClaimName") for each in pod["spec"].get("resourceClaims", ())]
    names += [each["resourceClaimName"] for each in pod["status"].get("resourceClaimStatuses", ())]
    namespace = pod["metadata"]["namespace"]
    claims = [(namespace, name) for name in (*names, served.get("resourceClaimName")) if name]
    return state._replace(claims=tuple(claims))


def _claim_state(claim):
    metadata, status = claim["metadata"], claim.get("status", {})
    results = status.get("allocation", {}).get("devices", {}).get("results", ())
    consumers = {each["uid"] for each in status.get("reservedFor", ())}
    return (metadata["namespace"], metadata["name"]), results, consumers


class DeviceAuditor(Auditor):
    """It judges each allocation by the claims of that moment, and each bind by its own."""

    state_of: ClassVar = Auditor.state_of | {
        PODS: _pod_state,
        CLAIMS: _claim_state,
        SLICES: lambda item: item["spec"],
    }

    def __init__(self, kube):
        super().__init__(kube)
        self.allocations = 0
        self._claims, self._devices, self._counters = {}, {}, {}
        self._users = defaultdict(dict)  # results, by device and claim
        self._running = {}  # the claims of each bound pod, by UID

    def stranded(self):
        """Return the claims that have devices now, though no pod of theirs is on a node."""
        running = {pod["metadata"]["uid"] for pod in self._kube.list(PODS) if occupies_node(pod)}
        states = map(_claim_state, self._kube.list(CLAIMS))
        return [key for key, results, uids in states if results and running.isdisjoint(uids)]

    def _step(self, version, change, path, states):
        for state in states:
            if path == SLICES:
                self._publish(state)
            elif path == CLAIMS:
                self._set(version, state[0], *(((), set()) if change == "DELETED" else state[1:]))
            elif path == PODS and (change == "DELETED" or not state.requests):
                self._running.pop(state.uid, None)

    def _publish(self, spec):
        pool = spec["driver"], spec["pool"]["name"]
        for device in spec.get("devices", ()):
            self._devices[*pool, device["name"]] = device | {"on": spec.get("nodeName")}
        for each in spec.get("sharedCounters", ()):
            for name, counter in each["counters"].items():
                self._counters[*pool, each["name"], name] = parse_quantity(counter["value"])

    def _set(self, version, key, results, consumers):
        before, listed = self._claims.get(key, ((), set()))
        self._claims[key] = results, consumers
        for uid in listed - consumers:
            if key in self._running.get(uid, ()):
                self.violations.append(f"version {version}: {key} was taken from a running pod")
        if results == before:
            return
        for result in before:
            self._users[_device_of(result)].pop(key, None)
        self.allocations += bool(results)
        for result in (each for each in results if not each.get("adminAccess")):
            self._users[_device_of(result)].setdefault(key, []).append(result)
            if problem := self._overuse(_device_of(result)):
                self.violations.append(f"version {version}: {key}: {json.dumps(result)} {problem}")

    def _overuse(self, name):
        device = self._devices.get(name)
        users = [result for results in self._users[name].values() for result in results]
        if device is None:
            return "does not exist"
        if len(users) > 1 and not device.get("allowMultipleAllocations"):
            return f"is also in {sorted(self._users[name])}"
        for what, capacity in device.get("capacity", {}).items():
            taken = sum(parse_quantity(u.get("consumedCapacity", {}).get(what, 0)) for u in users)
            if taken > parse_quantity(capacity["value"]):
                return f"has too little {what}"
        drawn = Counter()
        for other in self._users if device.get("consumesCounters") else ():
            in_use = other[:2] == name[:2] and self._users[other]
            for each in self._devices[other].get("consumesCounters", ()) if in_use else ():
                for what, counter in each["counters"].items():
                    drawn[*name[:2], each["counterSet"], what] += parse_quantity(counter["value"])
        return next((f"overdraws {c}" for c, n in drawn.items() if n > self._counters[c]), None)

    def _judge(self, version, pod, nodes, residents):
        super()._judge(version, pod, nodes, residents)
        self._running[pod.uid] = pod.claims
        for key in pod.claims:
            results, consumers = self._claims.get(key, ((), set()))
            homes = {self._devices.get(_device_of(each), {}).get("on") for each in results}
            if pod.uid not in consumers or homes - {None, pod.node}:
                self.violations.append(f"version {version}: {pod.name} is bound without {key}")


def _device_of(result):
    return result["driver"], result["pool"], result["device"]
