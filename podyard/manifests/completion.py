"""Adds to new objects, other than pods, what the API server and its controllers would."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from podyard.manifests.fields import Json
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.model.quantity import show_amount
from podyard.model.selectors import LabelSelector

KUBELET_PODS = "110"

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_IS_DEFAULT = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)


def complete_node(node: Json, known: Node | None) -> Json:
    """Fill in a node, taking what it leaves unsaid from the `known` one. Return its allocatable."""
    status = node.setdefault("status", {})
    allocatable: Json = status.setdefault("allocatable", dict(status.get("capacity", {})))
    if known:
        for name, amount in known.allocatable.items():
            allocatable.setdefault(name, show_amount(name, amount))
        node["metadata"]["labels"] = {**known.labels, **node["metadata"].get("labels", {})}
        spec = {"taints": known.taints, "unschedulable": known.cordoned}
        node["spec"] = spec | node.get("spec", {})
    return allocatable


def label_nodes(nodes: Sequence[Json]) -> None:
    """Add each label that a kubelet would, unless the user has chosen which nodes have it."""
    stated = {key for node in nodes for key in node["metadata"].get("labels", ())}
    for node in nodes:
        metadata = node["metadata"]
        usual = {"kubernetes.io/hostname": metadata["name"], "kubernetes.io/os": "linux"}
        metadata.setdefault("labels", {}).update(
            (k, v) for k, v in usual.items() if k not in stated
        )


def complete_namespace(namespace: Json) -> None:
    """Add the label that the API server puts on every namespace."""
    metadata = namespace["metadata"]
    metadata.setdefault("labels", {})["kubernetes.io/metadata.name"] = metadata["name"]


def complete_budget(budget: Json, pods: Iterable[Pod]) -> None:
    """Fill in the disruptions allowed, counting every bound pod as healthy. Raises ValueError."""
    spec = budget.get("spec", {})
    if "disruptionsAllowed" in budget.get("status", {}) or "selector" not in spec:
        return
    selector = msgspec.convert(spec["selector"], LabelSelector)
    namespace = budget["metadata"]["namespace"]
    covered = [p for p in pods if p.namespace == namespace and selector.matches(p.labels)]
    healthy = sum(pod.occupies_node and not pod.terminating for pod in covered)
    if "maxUnavailable" in spec:
        needed = max(len(covered) - _share(spec["maxUnavailable"], len(covered)), 0)
    else:
        needed = _share(spec.get("minAvailable", 0), len(covered))
    budget["status"] = {"disruptionsAllowed": max(healthy - needed, 0)}


def _share(value: object, total: int) -> int:
    match = re.fullmatch(r"([0-9]{1,9})(%?)", str(value))
    if not match:
        raise ValueError(f"{str(value)[:40]!r} is neither a count nor a percentage")
    return math.ceil(int(match[1]) * total / 100) if match[2] else int(match[1])


def ephemeral_claims(pod: Json) -> Iterator[Json]:
    """Yield the claim that would be made for each of a pod's ephemeral volumes."""
    metadata = pod["metadata"]
    owner = {"kind": "Pod", "name": metadata["name"], "uid": metadata["uid"], "controller": True}
    for volume in pod["spec"].get("volumes", ()):
        if template := volume.get("ephemeral", {}).get("volumeClaimTemplate"):
            own = {
                "name": f"{metadata['name']}-{volume.get('name', '')}",
                "namespace": metadata["namespace"],
                "ownerReferences": [owner],
            }
            spec = dict(template.get("spec", {}))
            yield {"metadata": template.get("metadata", {}) | own, "spec": spec}


class Provisioner:
    """Applies a set of StorageClasses to new claims."""

    def __init__(self, policies: Iterable[Json]) -> None:
        classes = [policy for policy in policies if policy["kind"] == "StorageClass"]
        self._classes = {found["metadata"]["name"]: found for found in classes}
        defaults = [
            found["metadata"]
            for found in sorted(classes, key=lambda found: found["metadata"]["name"])
            if any(found["metadata"].get("annotations", {}).get(k) == "true" for k in _IS_DEFAULT)
        ]
        # The newest wins, and one that has no time yet is newer than any.
        defaults.sort(key=lambda found: found.get("creationTimestamp", "~"), reverse=True)
        self._default = defaults[0]["name"] if defaults else None

    def complete_claim(self, claim: Json) -> None:
        """Give a claim the default class, and mark it as bound if it names a volume."""
        metadata, spec = claim["metadata"], claim.setdefault("spec", {})
        annotations = metadata.get("annotations", {})
        if self._default and _BETA_CLASS not in annotations:
            spec.setdefault("storageClassName", self._default)
        if spec.get("volumeName") and claim.get("status", {}).get("phase") != "Pending":
            metadata["annotations"] = annotations | {_BIND_COMPLETED: "yes"}

    def provision(self, claim: Json) -> Json | None:
        """Bind a claim to a new volume, if its class makes one without waiting for a pod."""
        spec = claim["spec"]
        found = self._classes.get(spec.get("storageClassName"), {})
        driver = found.get("provisioner", "kubernetes.io/no-provisioner")
        waits = found.get("volumeBindingMode") == "WaitForFirstConsumer"
        if waits or driver == "kubernetes.io/no-provisioner" or spec.get("volumeName"):
            return None
        who = {key: claim["metadata"][key] for key in ("namespace", "name")}
        name = spec["volumeName"] = f"pvc-{who['namespace']}/{who['name']}"
        self.complete_claim(claim)
        volume = {"claimRef": who, "csi": {"driver": driver, "volumeHandle": name}}
        return {"metadata": {"name": name}, "spec": volume}
