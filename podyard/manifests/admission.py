"""Does to a new pod's spec what an API server with its default admission plugins would.

Only what bears on placement is applied. Specs come from `fields.checked`, and are changed in place.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from podyard.manifests.fields import Json
from podyard.manifests.outlines import PREFERRED, REQUIRED
from podyard.model.meta import Labels
from podyard.model.pod_manifest import PodManifest
from podyard.model.quantity import show_amount, to_milli
from podyard.model.requests import pod_requests

_BUILT_IN_CLASSES = {
    "system-cluster-critical": {"value": 2_000_000_000},
    "system-node-critical": {"value": 2_000_001_000},
}
NODE_LOST = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class AdmissionError(Exception):
    """The API server would not create the pod."""


class Admission:
    """Applies a set of PriorityClasses, RuntimeClasses and LimitRanges to new pods."""

    def __init__(self, policies: Iterable[Json] = ()) -> None:
        self._priority_classes: dict[str, Json] = dict(_BUILT_IN_CLASSES)
        self._runtime_classes: dict[str, Json] = {}
        self._limits: dict[str, list[Json]] = defaultdict(list)  # by namespace
        for policy in policies:
            metadata = policy["metadata"]
            if policy["kind"] == "PriorityClass":
                self._priority_classes[metadata["name"]] = policy
            elif policy["kind"] == "RuntimeClass":
                self._runtime_classes[metadata["name"]] = policy
            elif policy["kind"] == "LimitRange":
                limits = policy.get("spec", {}).get("limits") or ()
                self._limits[metadata["namespace"]] += limits

    def admit(self, spec: Json, namespace: str) -> None:
        """Default and validate a spec.

        The label keys of selectors are left to `with_label_keys`. Raises AdmissionError.
        """
        apply_defaults(spec)
        limits = [item for item in self._limits[namespace] if item.get("type") == "Container"]
        for container in containers(spec):
            _limit(container, limits)
        _tolerate_lost_nodes(spec)
        self._set_priority(spec)
        self._set_runtime(spec)

    def _set_priority(self, spec: Json) -> None:
        if name := spec.get("priorityClassName"):
            found = self._priority_classes.get(name)
            if found is None and "priority" not in spec:
                raise AdmissionError(f"there is no PriorityClass named {name}")
        else:
            defaults = (c for c in self._priority_classes.values() if c.get("globalDefault"))
            found = min(defaults, key=lambda c: c.get("value", 0), default=None)
        found = found or {}
        spec.setdefault("priority", found.get("value", 0))
        spec.setdefault("preemptionPolicy", found.get("preemptionPolicy", "PreemptLowerPriority"))

    def _set_runtime(self, spec: Json) -> None:
        name = spec.get("runtimeClassName")
        if not name:
            return
        if name not in self._runtime_classes:
            raise AdmissionError(f"there is no RuntimeClass named {name}")
        runtime = self._runtime_classes[name]
        if overhead := runtime.get("overhead", {}).get("podFixed"):
            spec["overhead"] = overhead
        scheduling = runtime.get("scheduling", {})
        for key, value in scheduling.get("nodeSelector", {}).items():
            if spec.setdefault("nodeSelector", {}).setdefault(key, value) != value:
                raise AdmissionError(f"its nodeSelector and RuntimeClass {name} disagree on {key}")
        tolerations = spec["tolerations"]
        tolerations += [t for t in scheduling.get("tolerations", ()) if t not in tolerations]


def containers(spec: Json) -> list[Json]:
    """Return a spec's init containers and main containers."""
    return [*spec.get("initContainers", ()), *spec.get("containers", ())]


def apply_defaults(spec: Json) -> None:
    """Apply the defaults that need no other object. It is safe to repeat on an admitted pod."""
    for container in containers(spec):
        resources = container.setdefault("resources", {})
        resources["requests"] = resources.setdefault("limits", {}) | resources.get("requests", {})
        for port in container.get("ports", ()) if spec.get("hostNetwork") else ():
            port["hostPort"] = port.get("hostPort") or port.get("containerPort", 0)
    if limits := spec.get("resources", {}).get("limits"):
        parts = {key: spec.get(key, ()) for key in ("containers", "initContainers")}
        total = dict(pod_requests(msgspec.convert({"spec": parts}, PodManifest)))
        summed = {
            name: show_amount(name, total.get(name, 0))
            for name in ("cpu", "memory")
            if any(name in container["resources"]["requests"] for container in containers(spec))
        }
        spec["resources"]["requests"] = limits | summed | spec["resources"].get("requests", {})


def _limit(container: Json, ranges: list[Json]) -> None:
    requests, limits = container["resources"]["requests"], container["resources"]["limits"]
    for item in ranges:
        default = item.get("max", {}) | item.get("default", {})
        limits |= default | limits
        requests |= item.get("min", {}) | default | item.get("defaultRequest", {}) | requests
    who = f"container {container.get('name', '')}"
    for name, limit in limits.items():
        if to_milli(requests[name]) > to_milli(limit):
            raise AdmissionError(
                f"{who} requests {name} {requests[name]}, above its limit of {limit}"
            )
    for item in ranges:
        for name, least in item.get("min", {}).items():
            if to_milli(requests[name]) < to_milli(least):
                raise AdmissionError(f"{who} is below the LimitRange's minimum {name} of {least}")
        for name, most in item.get("max", {}).items():
            if to_milli(limits[name]) > to_milli(most):
                raise AdmissionError(f"{who} is above the LimitRange's maximum {name} of {most}")


def _tolerate_lost_nodes(spec: Json) -> None:
    tolerations = spec.setdefault("tolerations", [])
    for key in NODE_LOST:
        if not any(
            t.get("key", "") in ("", key) and t.get("effect", "") in ("", "NoExecute")
            for t in tolerations
        ):
            tolerations.append({"key": key, "operator": "Exists", "effect": "NoExecute"})


def with_label_keys(spec: Json, labels: Labels) -> Json:
    """Return the spec with `matchLabelKeys` and `mismatchLabelKeys` written into their selectors.

    It is a copy if that changes it, since pods of one template may differ in their labels.
    """
    if not any(t.get("matchLabelKeys") or t.get("mismatchLabelKeys") for t in _terms(spec)):
        return spec
    spec = copy.deepcopy(spec)
    for term in _terms(spec):
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
            for key in term.get(field, ()):
                if key in labels and "labelSelector" in term:
                    requirement = {"key": key, "operator": operator, "values": [labels[key]]}
                    term["labelSelector"].setdefault("matchExpressions", []).append(requirement)
    return spec


def _terms(spec: Json) -> Iterator[Json]:
    yield from spec.get("topologySpreadConstraints", ())
    for side in ("podAffinity", "podAntiAffinity"):
        affinity = spec.get("affinity", {}).get(side, {})
        yield from affinity.get(REQUIRED, ())
        yield from (p.get("podAffinityTerm", {}) for p in affinity.get(PREFERRED, ()))
