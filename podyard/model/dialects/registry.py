"""Lists the dialects, and finds the one that a pod speaks."""

from functools import lru_cache

from podyard.model.dialects import (
    coscheduling,
    godel,
    job,
    kai,
    kubernetes,
    kueue,
    own,
    volcano,
    yunikorn,
)
from podyard.model.dialects.dialect import LONGEST_NAME, Joining
from podyard.model.gang import Membership
from podyard.model.gang_spec import GangSpec, merged
from podyard.model.pod_manifest import PodManifest

# kube-scheduler places the gangs of these by itself.
NATIVE = (kubernetes.DIALECT, kubernetes.WORKLOAD_DIALECT)
# A pod that speaks several belongs to the first.
DIALECTS = (
    own.DIALECT,
    coscheduling.DIALECT,
    coscheduling.OLD_DIALECT,
    volcano.DIALECT,
    godel.DIALECT,
    *NATIVE,
    kueue.DIALECT,
    yunikorn.DIALECT,
    kai.DIALECT,
    job.DIALECT,
)
DIALECT_NAMED = {dialect.name: dialect for dialect in DIALECTS}
KEYS = frozenset(key for dialect in DIALECTS for key in dialect.keys)


def membership_of(pod: PodManifest) -> Membership | None:
    """Return the gang that a pod names, or None if it names none."""
    metadata, spec = pod.metadata, pod.spec
    unmarked = KEYS.isdisjoint(metadata.labels) and KEYS.isdisjoint(metadata.annotations)
    if unmarked and not (spec.scheduling_group or spec.workload_ref):
        return None
    for dialect in DIALECTS:
        if joining := dialect.join(pod):
            role = (joining.role or metadata.labels.get(own.ROLE, ""))[:LONGEST_NAME]
            joining = joining._replace(name=joining.name[:LONGEST_NAME], role=role)
            added = own.additions(metadata.annotations, role)
            return _membership(metadata.namespace, dialect.name, joining, added)
    return None


@lru_cache(maxsize=1024)
def _membership(namespace: str, dialect: str, joining: Joining, added: GangSpec) -> Membership:
    name, spec, role, part, replica = joining
    key = f"{namespace}/{dialect}/{name}" + (f"/{part}/{replica}" if part else "")
    return Membership(key, dialect, name, merged([spec, added]), role, part)
