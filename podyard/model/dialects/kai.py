"""Reads KAI's PodGroups, whose innermost sub-groups are the roles."""

from podyard.model.decoding import decode
from podyard.model.dialects.dialect import (
    LONGEST_NAME,
    Dialect,
    Joining,
    Json,
    level,
    marked,
    those_set,
)
from podyard.model.gang_spec import ANYWHERE, GangSpec, Role, Topology
from podyard.model.meta import Wire
from podyard.model.pod_manifest import PodManifest

_GROUP, _SUB_GROUP = "pod-group-name", "kai.scheduler/subgroup-name"


class _Constraint(Wire, frozen=True):
    required_topology_level: str = ""
    preferred_topology_level: str = ""

    @property
    def topology(self) -> Topology:
        return Topology(level(self.required_topology_level), level(self.preferred_topology_level))


class _SubGroup(Wire, frozen=True):
    name: str = ""
    parent: str = ""
    min_member: int = 0
    min_sub_group: int | None = None
    topology_constraint: _Constraint = _Constraint()


class _Spec(Wire, frozen=True):
    min_member: int = 1
    min_sub_group: int | None = None
    priority_class_name: str = ""
    queue: str = ""
    preemptibility: str = ""
    sub_groups: tuple[_SubGroup, ...] = ()
    topology_constraint: _Constraint = _Constraint()


class _PodGroup(Wire, frozen=True):
    spec: _Spec = _Spec()


def _join(pod: PodManifest) -> Joining | None:
    name = pod.metadata.annotations.get(_GROUP)
    return Joining(name, role=marked(pod, _SUB_GROUP)) if name else None


def _read(json: Json) -> GangSpec:
    spec = decode(json, _PodGroup).spec
    parents = {each.parent for each in spec.sub_groups} - {""}
    roles = tuple(
        Role(each.name, max(each.min_member, 0), each.topology_constraint.topology)
        for each in spec.sub_groups
        if each.name not in parents
    )
    outer = [each for each in spec.sub_groups if each.name in parents]
    ignored = {
        "minSubGroup": spec.min_sub_group or any(each.min_sub_group for each in outer),
        "topologyConstraint of a sub-group that holds others": any(
            each.topology_constraint.topology != ANYWHERE for each in outer
        ),
    }
    return GangSpec(
        max(spec.min_member, 1),
        roles,
        topology=spec.topology_constraint.topology,
        priority_class=spec.priority_class_name,
        queue=spec.queue[:LONGEST_NAME],
        preemptible=spec.preemptibility != "non-preemptible",
        ignored=those_set(ignored),
    )


DIALECT = Dialect("kai", (_GROUP,), _join, api_versions=("scheduling.run.ai/v2alpha2",), read=_read)
