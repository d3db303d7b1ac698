"""Reads the PodGroups of the coscheduling plug-in, and the labels of its older form."""

from msgspec import field

from podyard.model.decoding import decode
from podyard.model.dialects.dialect import Dialect, Joining, Json, amounts, stated_minimum
from podyard.model.gang_spec import GangSpec
from podyard.model.meta import Wire
from podyard.model.pod_manifest import PodManifest
from podyard.model.quantity import Quantity

_GROUP = "scheduling.x-k8s.io/pod-group"
_OLD_GROUP = "pod-group.scheduling.sigs.k8s.io/name"
_OLD_MINIMUM = "pod-group.scheduling.sigs.k8s.io/min-available"


class _Spec(Wire, frozen=True):
    min_member: int = 1
    min_resources: dict[str, Quantity] = field(default_factory=dict)


class _PodGroup(Wire, frozen=True):
    spec: _Spec = field(default_factory=_Spec)


def _join(pod: PodManifest) -> Joining | None:
    return Joining(name) if (name := pod.metadata.labels.get(_GROUP)) else None


def _read(json: Json) -> GangSpec:
    spec = decode(json, _PodGroup).spec
    return GangSpec(max(spec.min_member, 1), min_resources=amounts(spec.min_resources))


def _join_old(pod: PodManifest) -> Joining | None:
    name = pod.metadata.labels.get(_OLD_GROUP)
    return Joining(name, stated_minimum(pod, _OLD_MINIMUM)) if name else None


DIALECT = Dialect(
    "coscheduling", (_GROUP,), _join, api_versions=("scheduling.x-k8s.io/v1alpha1",), read=_read
)
OLD_DIALECT = Dialect("old-coscheduling", (_OLD_GROUP,), _join_old, _OLD_MINIMUM)
