"""Reads Kubernetes' own gangs: the Workload of 1.35, and the PodGroup of 1.36 and later."""

from typing import Any

from podyard.model.decoding import decode
from podyard.model.dialects.dialect import Dialect, Joining, Json, level, those_set
from podyard.model.gang_spec import GangSpec, Topology
from podyard.model.meta import Wire
from podyard.model.pod_manifest import PodManifest

_API_GROUP = "scheduling.k8s.io"


class _GangPolicy(Wire, frozen=True):
    min_count: int = 1


class _Policy(Wire, frozen=True):
    gang: _GangPolicy | None = None  # the other policy is `basic`

    @property
    def minimum(self) -> int:
        return max(self.gang.min_count, 1) if self.gang else 1


class _Level(Wire, frozen=True):
    key: str = ""


class _Constraints(Wire, frozen=True):
    topology: tuple[_Level, ...] = ()


class _GroupSpec(Wire, frozen=True):
    scheduling_policy: _Policy = _Policy()
    scheduling_constraints: _Constraints = _Constraints()
    priority_class_name: str = ""
    priority: int | None = None
    preemption_policy: str = ""
    disruption_mode: str | dict[str, Any] = ""  # 1.36 has a word, and 1.37 an object with one key
    resource_claims: tuple[Any, ...] = ()
    parent_composite_pod_group_name: str = ""


class _PodGroup(Wire, frozen=True):
    spec: _GroupSpec = _GroupSpec()


class _Part(Wire, frozen=True):
    name: str = ""
    policy: _Policy = _Policy()


class _WorkloadSpec(Wire, frozen=True):
    pod_groups: tuple[_Part, ...] = ()


class _Workload(Wire, frozen=True):
    spec: _WorkloadSpec = _WorkloadSpec()


def _join_group(pod: PodManifest) -> Joining | None:
    group = pod.spec.scheduling_group
    return Joining(group.pod_group_name) if group else None


def _read_group(json: Json) -> GangSpec:
    spec = decode(json, _PodGroup).spec
    levels, mode = spec.scheduling_constraints.topology, spec.disruption_mode
    ignored = {
        "schedulingConstraints.topology beyond its first entry": levels[1:],
        "resourceClaims": spec.resource_claims,
        "parentCompositePodGroupName": spec.parent_composite_pod_group_name,
    }
    return GangSpec(
        spec.scheduling_policy.minimum,
        topology=Topology(level(levels[0].key) if levels else ""),
        priority_class=spec.priority_class_name,
        # Admission writes a priority even where no class is named, which the pods' own outranks.
        priority=spec.priority if spec.priority or spec.priority_class_name else None,
        may_preempt=spec.preemption_policy != "Never",
        evicted_whole="all" in mode if isinstance(mode, dict) else mode == "PodGroup",
        independent=spec.scheduling_policy.gang is None,
        ignored=those_set(ignored),
    )


def _join_workload(pod: PodManifest) -> Joining | None:
    if (ref := pod.spec.workload_ref) is None:
        return None
    return Joining(ref.name, part=ref.pod_group, replica=ref.pod_group_replica_key)


def _read_workload(json: Json) -> dict[str, GangSpec]:
    return {
        part.name: GangSpec(part.policy.minimum, independent=part.policy.gang is None)
        for part in decode(json, _Workload).spec.pod_groups
    }


DIALECT = Dialect(
    "kubernetes",
    (),
    _join_group,
    api_versions=tuple(f"{_API_GROUP}/{each}" for each in ("v1beta1", "v1alpha3", "v1alpha2")),
    read=_read_group,
)
WORKLOAD_DIALECT = Dialect(
    "kubernetes-workload",
    (),
    _join_workload,
    api_versions=(f"{_API_GROUP}/v1alpha1",),
    read=_read_workload,
    kind="Workload",
)
