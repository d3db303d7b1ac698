"""Reads podyard's own labels and annotations. Those for roles and topology suit any dialect."""

from functools import lru_cache

from podyard.model.dialects.dialect import (
    LONGEST_NAME,
    Dialect,
    Joining,
    count,
    level,
    stated_minimum,
)
from podyard.model.gang_spec import GangSpec, Role, Topology
from podyard.model.meta import Labels
from podyard.model.pod_manifest import PodManifest

GANG = "podyard/gang"  # a label on a pod, and an annotation on a Job
MIN_MEMBERS = "podyard/min-members"
ROLE = "podyard/role"
MIN_ROLE_MEMBERS = "podyard/min-role-members"
SAME_TOPOLOGY = "podyard/same-topology"
PREFER_TOPOLOGY = "podyard/prefer-topology"

_BAD_ROLES = GangSpec(
    flaw=f"{MIN_ROLE_MEMBERS} must be a whole number above 0, on a pod with the label {ROLE}, "
    "or a list such as 'ps=2,worker=4'."
)


def additions(annotations: Labels, role: str) -> GangSpec:
    """Return what the annotations of a pod in this role, or of its Job, add in any dialect."""
    required, preferred = (annotations.get(key, "") for key in (SAME_TOPOLOGY, PREFER_TOPOLOGY))
    return _additions(annotations.get(MIN_ROLE_MEMBERS), role, level(required), level(preferred))


@lru_cache(maxsize=64)
def _additions(minimums: str | None, own_role: str, required: str, preferred: str) -> GangSpec:
    roles = []
    for entry in [] if minimums is None else minimums.strip().rstrip(",").split(","):
        name, _, number = entry.rpartition("=")
        roles.append(Role(name.strip()[:LONGEST_NAME] or own_role, count(number)))
    if not all(role.name and role.minimum for role in roles):
        return _BAD_ROLES
    return GangSpec(roles=tuple(roles), topology=Topology(required, preferred))


def _join(pod: PodManifest) -> Joining | None:
    name = pod.metadata.labels.get(GANG)
    return Joining(name, stated_minimum(pod, MIN_MEMBERS)) if name else None


DIALECT = Dialect("podyard", (GANG,), _join, MIN_MEMBERS)
