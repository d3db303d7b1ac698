"""Reads the ways in which a pod joins a gang, and the PodGroups that they refer to."""

from dataclasses import dataclass
from functools import lru_cache

import msgspec

from podyard.model.decoding import decode
from podyard.model.meta import Metadata, Value, Wire

SAME_TOPOLOGY = "podyard/same-topology"
STARTED = "podyard/gang-started"  # we put it on some members of a gang that reached its minimum
ABANDONED = "podyard/gang-abandoned"  # and this, with the pod's UID, before we evict a partial one


@dataclass(frozen=True)
class Dialect:
    """One scheduler's convention for declaring a gang."""

    name: str
    joins_by: str  # the key whose value names the gang
    in_labels: bool  # or else in annotations
    minimum_key: str = ""  # a label or annotation of the pod, if there is no PodGroup
    api_version: str = ""  # of the PodGroup


VOLCANO = Dialect(
    "volcano", "scheduling.k8s.io/group-name", False, api_version="scheduling.volcano.sh/v1beta1"
)
# A pod that speaks several belongs to the first.
DIALECTS = (
    Dialect("podyard", "podyard/gang", True, "podyard/min-members"),
    Dialect(
        "coscheduling",
        "scheduling.x-k8s.io/pod-group",
        True,
        api_version="scheduling.x-k8s.io/v1alpha1",
    ),
    Dialect(
        "old-coscheduling",
        "pod-group.scheduling.sigs.k8s.io/name",
        True,
        "pod-group.scheduling.sigs.k8s.io/min-available",
    ),
    VOLCANO,
    Dialect(
        "godel",
        "godel.bytedance.com/pod-group-name",
        False,
        api_version="scheduling.godel.kubewharf.io/v1alpha1",
    ),
)
DIALECT_NAMED = {dialect.name: dialect for dialect in DIALECTS}

_LABELS = frozenset(dialect.joins_by for dialect in DIALECTS if dialect.in_labels)
_ANNOTATIONS = frozenset(dialect.joins_by for dialect in DIALECTS if not dialect.in_labels)


class Membership(Value, frozen=True, cache_hash=True):
    """What a pod says about the gang that it belongs to."""

    key: str  # the gang's: namespace/dialect/name
    dialect: str
    name: str
    minimum: str | None  # as the pod spells it
    topology: str


def membership_of(metadata: Metadata) -> Membership | None:
    """Return the gang that a pod's labels or annotations name, or None if they name none."""
    labels, annotations = metadata.labels, metadata.annotations
    if _LABELS.isdisjoint(labels) and _ANNOTATIONS.isdisjoint(annotations):
        return None
    for dialect in DIALECTS:
        if name := (labels if dialect.in_labels else annotations).get(dialect.joins_by):
            minimum = annotations.get(dialect.minimum_key, labels.get(dialect.minimum_key))
            topology = annotations.get(SAME_TOPOLOGY, "").strip()
            return _membership(metadata.namespace, dialect.name, name, minimum, topology)
    return None


@lru_cache(maxsize=1024)
def _membership(
    namespace: str, dialect: str, name: str, minimum: str | None, topology: str
) -> Membership:
    """Return a shared Membership with its texts cut short.

    An annotation may be far longer than any name or number, and these end up in messages.
    """
    name, minimum, topology = name[:254], minimum and minimum.strip()[:40], topology[:318]
    return Membership(f"{namespace}/{dialect}/{name}", dialect, name, minimum, topology)


class PodGroup(Value, frozen=True):
    """A PodGroup of any dialect."""

    uid: str
    namespace: str
    name: str  # dialect/name, since PodGroups of two dialects may share a name
    version: int
    minimum: int
    phase: str

    @property
    def key(self) -> str:
        """Return the key that its members have in `Membership.key`."""
        return f"{self.namespace}/{self.name}"

    @property
    def own_name(self) -> str:
        """Return the object's name in the API, without the dialect."""
        return self.name.partition("/")[2]


class _Spec(Wire, frozen=True):
    min_member: int | None = None


class _Status(Wire, frozen=True):
    phase: str = ""


class _Manifest(Wire, frozen=True):
    metadata: Metadata
    spec: _Spec | None = None
    status: _Status | None = None


def decode_pod_group(dialect: Dialect, json: bytes | msgspec.Raw) -> PodGroup:
    """Decode a PodGroup of one dialect from the API's JSON."""
    manifest = decode(json, _Manifest)
    metadata = manifest.metadata
    return PodGroup(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=f"{dialect.name}/{metadata.name}",
        version=metadata.version,
        minimum=max((manifest.spec or _Spec()).min_member or 1, 1),
        phase=(manifest.status or _Status()).phase,
    )
