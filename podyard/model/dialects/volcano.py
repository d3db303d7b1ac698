"""Reads Volcano's PodGroups."""

from typing import Any

from msgspec import field

from podyard.model.decoding import decode
from podyard.model.dialects.dialect import (
    LONGEST_NAME,
    Dialect,
    Joining,
    Json,
    amounts,
    marked,
    those_set,
)
from podyard.model.gang_spec import ANYWHERE, GangSpec, Role, Topology
from podyard.model.meta import Wire
from podyard.model.pod_manifest import PodManifest
from podyard.model.quantity import Quantity

API_VERSION = "scheduling.volcano.sh/v1beta1"

_GROUP, _TASK = "scheduling.k8s.io/group-name", "volcano.sh/task-spec"


class _NetworkTopology(Wire, frozen=True):
    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class _Spec(Wire, frozen=True):
    min_member: int = 1
    min_task_member: dict[str, int] = field(default_factory=dict)
    min_resources: dict[str, Quantity] = field(default_factory=dict)
    priority_class_name: str = ""
    queue: str = ""
    network_topology: _NetworkTopology | None = None
    sub_group_policy: tuple[Any, ...] = ()


class _PodGroup(Wire, frozen=True):
    spec: _Spec = field(default_factory=_Spec)


def _join(pod: PodManifest) -> Joining | None:
    name = pod.metadata.annotations.get(_GROUP)
    return Joining(name, role=marked(pod, _TASK)) if name else None


def _read(json: Json) -> GangSpec:
    spec = decode(json, _PodGroup).spec
    minimum = max(spec.min_member, 1)
    roles = tuple(Role(name, n) for name, n in spec.min_task_member.items() if n > 0)
    # Volcano's controller lists every task's replicas, even for a Job that may start with fewer.
    is_elastic = sum(role.minimum for role in roles) > minimum
    network = spec.network_topology
    ignored = {
        "networkTopology.highestTierName": network and _is_by_name(network),
        "subGroupPolicy": spec.sub_group_policy,
    }
    return GangSpec(
        minimum,
        roles=() if is_elastic else roles,
        min_resources=amounts(spec.min_resources),
        topology=_topology(network),
        priority_class=spec.priority_class_name,
        queue="" if spec.queue == "default" else spec.queue[:LONGEST_NAME],
        ignored=those_set(ignored),
    )


def _is_by_name(network: _NetworkTopology) -> bool:
    """Return whether only Volcano's HyperNodes could tell which level is meant."""
    return bool(network.highest_tier_name) and network.highest_tier_allowed is None


def _topology(network: _NetworkTopology | None) -> Topology:
    if network is None or _is_by_name(network):
        return ANYWHERE
    tier = max(network.highest_tier_allowed or 1, 1)
    return Topology(preferred_tier=tier) if network.mode == "soft" else Topology(required_tier=tier)


DIALECT = Dialect("volcano", (_GROUP,), _join, api_versions=(API_VERSION,), read=_read)
