"""Reads YuniKorn's task groups, which a pod lists in an annotation.

A pod's own task group must be complete before the gang starts. The pods of the others may be
created later, as a Spark driver creates its executors, so room is kept for them.
"""

from functools import lru_cache

from msgspec import field

from podyard.model.constraints import Affinity, Spread, Toleration
from podyard.model.decoding import decode
from podyard.model.dialects.dialect import (
    LONGEST_NAME,
    Dialect,
    Joining,
    amounts,
    marked,
    those_set,
)
from podyard.model.gang_spec import GangSpec, Role
from podyard.model.meta import Wire, pairs
from podyard.model.pod_manifest import PodManifest
from podyard.model.quantity import Quantity
from podyard.model.shape import Shape

_GROUPS, _OWN_GROUP = "yunikorn.apache.org/task-groups", "yunikorn.apache.org/task-group-name"
_APPLICATION_KEYS = ("yunikorn.apache.org/app-id", "applicationId", "spark-app-selector")
_MOST_MEMBERS = 2**31 - 1


class _TaskGroup(Wire, frozen=True):
    name: str
    min_member: int
    min_resource: dict[str, Quantity] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[Spread, ...] = ()

    @property
    def shape(self) -> Shape:
        requests = tuple(sorted([*amounts(self.min_resource), ("pods", 1)]))
        affinity = Affinity(self.affinity.node_affinity)
        return Shape(requests, pairs(self.node_selector), affinity, self.tolerations)


def _join(pod: PodManifest) -> Joining | None:
    role, groups = marked(pod, _OWN_GROUP)[:LONGEST_NAME], marked(pod, _GROUPS)
    if not (role or groups):
        return None
    name = next(filter(None, (marked(pod, key) for key in _APPLICATION_KEYS)), "")
    is_spark = "spark-role" in pod.metadata.labels  # its executors come and go one by one
    spec = _spec(groups, "" if is_spark else role) if groups else GangSpec(1)
    owner = pod.metadata.controller
    return Joining(name or (owner.name if owner else "autogen"), spec, role)


@lru_cache(maxsize=64)
def _spec(text: str, complete: str) -> GangSpec:
    """Return the spec that the annotation states for a pod whose group must be `complete`."""
    try:
        groups = decode(text.encode(), list[_TaskGroup])
        roles = []
        for group in groups:
            name, size = group.name[:LONGEST_NAME], min(max(group.min_member, 0), _MOST_MEMBERS)
            roles.append(Role(name, size * (name == complete), expected=size, shape=group.shape))
    except ValueError as error:
        return GangSpec(flaw=f"{_GROUPS} cannot be read: {str(error)[:200]}.")
    among_pods = any(g.affinity.concerns_pods or g.topology_spread_constraints for g in groups)
    ignored = those_set({"pod affinity and spread in task-groups": among_pods})
    return GangSpec(1, tuple(roles), ignored=ignored)


DIALECT = Dialect("yunikorn", (_GROUPS, _OWN_GROUP), _join, _GROUPS)
