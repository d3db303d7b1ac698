"""Reads Gödel's PodGroups."""

from typing import Any

from podyard.model.decoding import decode
from podyard.model.dialects.dialect import Dialect, Joining, Json, level, those_set
from podyard.model.gang_spec import GangSpec, Topology
from podyard.model.meta import Wire
from podyard.model.pod_manifest import PodManifest

_GROUP = "godel.bytedance.com/pod-group-name"


class _Term(Wire, frozen=True):
    topology_key: str = ""


class _GroupAffinity(Wire, frozen=True):
    required: tuple[_Term, ...] = ()
    preferred: tuple[_Term, ...] = ()
    node_selector: Any = None
    sort_rules: Any = None


class _Affinity(Wire, frozen=True):
    pod_group_affinity: _GroupAffinity = _GroupAffinity()
    pod_group_anti_affinity: Any = None


class _Spec(Wire, frozen=True):
    min_member: int = 1
    priority_class_name: str = ""
    affinity: _Affinity = _Affinity()


class _PodGroup(Wire, frozen=True):
    spec: _Spec = _Spec()


def _join(pod: PodManifest) -> Joining | None:
    return Joining(name) if (name := pod.metadata.annotations.get(_GROUP)) else None


def _read(json: Json) -> GangSpec:
    spec = decode(json, _PodGroup).spec
    near = spec.affinity.pod_group_affinity
    ignored = {
        "podGroupAffinity.required beyond its first term": near.required[1:],
        "podGroupAffinity.preferred beyond its first term": near.preferred[1:],
        "podGroupAffinity.nodeSelector": near.node_selector,
        "podGroupAffinity.sortRules": near.sort_rules,
        "podGroupAntiAffinity": spec.affinity.pod_group_anti_affinity,
    }
    return GangSpec(
        max(spec.min_member, 1),
        topology=Topology(_first_level(near.required), _first_level(near.preferred)),
        priority_class=spec.priority_class_name,
        ignored=those_set(ignored),
    )


def _first_level(terms: tuple[_Term, ...]) -> str:
    return level(terms[0].topology_key) if terms else ""


DIALECT = Dialect(
    "godel", (_GROUP,), _join, api_versions=("scheduling.godel.kubewharf.io/v1alpha1",), read=_read
)
