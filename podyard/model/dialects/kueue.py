"""Reads Kueue's groups of plain pods, which have no object of their own."""

from msgspec.structs import replace

from podyard.model.dialects.dialect import (
    LONGEST_NAME,
    Dialect,
    Joining,
    level,
    marked,
    stated_minimum,
)
from podyard.model.gang_spec import ANYWHERE, Role, Topology
from podyard.model.pod_manifest import PodManifest

_PREFIX = "kueue.x-k8s.io/"
_GROUP, _TOTAL = f"{_PREFIX}pod-group-name", f"{_PREFIX}pod-group-total-count"
_ROLE_KEYS = ("podset-group-name", "podset", "role-hash")  # Kueue writes the last two itself
_IGNORED = ("podset-slice-required-topology", "podset-slice-required-topology-constraints")


def _join(pod: PodManifest) -> Joining | None:
    if not (name := marked(pod, _GROUP)):
        return None

    def stated(key: str) -> str:
        return marked(pod, _PREFIX + key)

    role = next(filter(None, map(stated, _ROLE_KEYS)), "")[:LONGEST_NAME]
    topology = Topology(
        level(stated("podset-required-topology")), level(stated("podset-preferred-topology"))
    )
    spec = replace(
        stated_minimum(pod, _TOTAL),
        roles=(Role(role, topology=topology),) if role and topology != ANYWHERE else (),
        topology=ANYWHERE if role else topology,
        ignored=tuple(_PREFIX + key for key in _IGNORED if stated(key)),
    )
    return Joining(name, spec, role)


DIALECT = Dialect("kueue", (_GROUP,), _join, _TOTAL)
