"""Decodes the parts of a PodDisruptionBudget that preemption reads."""

import msgspec
from msgspec import field

from podyard.model.decoding import decode
from podyard.model.meta import Metadata, Value, Wire
from podyard.model.pod import Pod
from podyard.model.selectors import LabelSelector


class DisruptionBudget(Value, frozen=True):
    """A PodDisruptionBudget."""

    uid: str
    namespace: str
    name: str
    version: int
    selector: LabelSelector
    allowed: int
    disrupted: frozenset[str]  # pods whose eviction `allowed` already reflects

    def covers(self, pod: Pod, *, strict: bool = False) -> bool:
        """Return whether evicting the pod would count against the budget.

        For kube-scheduler an empty selector covers nothing. `strict` reads it as the eviction API
        does, for which it covers the whole namespace.
        """
        return (
            pod.namespace == self.namespace
            and bool(strict or (pod.labels and self.selector.keys))
            and self.selector.matches(pod.labels)
            and pod.name not in self.disrupted
        )


class _Spec(Wire, frozen=True):
    selector: LabelSelector | None = None


class _Status(Wire, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str | None] = field(default_factory=dict)


class _Manifest(Wire, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _Spec = _Spec()
    status: _Status = field(default_factory=_Status)


def decode_budget(json: bytes | msgspec.Raw) -> DisruptionBudget:
    """Decode a PodDisruptionBudget from the API's JSON."""
    manifest = decode(json, _Manifest)
    metadata = manifest.metadata
    return DisruptionBudget(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=metadata.name,
        version=metadata.version,
        selector=manifest.spec.selector or LabelSelector(),
        allowed=manifest.status.disruptions_allowed,
        disrupted=frozenset(manifest.status.disrupted_pods),
    )
