"""Defines what the readers of operators' kinds have in common."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from podyard.documents import Steps
from podyard.manifests.fields import Json, Outline, anything, dig
from podyard.manifests.outlines import REQUIRED, top_level

MAX_GROUPS = 10_000  # the Jobs of one JobSet, or the groups of one LeaderWorkerSet

# An operator that is set up for one of these schedulers makes a PodGroup for its pods.
_GANG_SCHEDULERS = ("volcano", "scheduler-plugins-scheduler")


class GangRequest(NamedTuple):
    """The gang that an operator would declare for some roles."""

    name: str
    minimum: int
    role_minimums: str = ""  # as podyard/min-role-members lists them


@dataclass(frozen=True)
class Role:
    """The pods that an operator makes from one template, such as a job's workers."""

    suffix: str  # what it adds to the object's name
    spec: Json  # `replicas` and `template`, or else the spec of its controller
    steps: Steps  # to the pods' spec in the object
    selector: dict[str, str]  # the labels by which the operator knows these pods
    labels: dict[str, str] = field(default_factory=dict)  # others that it gives them
    index_label: str = ""
    gang: GangRequest | None = None
    controller: str = ""  # the built-in kind that it makes them through, if any
    metadata: Json = field(default_factory=dict)  # the template of that controller's
    # How many of its pods must run at the same time as those of the other roles. None leaves it to
    # the pods: those that end may run in waves, and the rest may not.
    at_once: int | None = None
    caveat: str = ""  # what the user should know of how it was read


class Environment(NamedTuple):
    """What a reader may know besides the object that it reads."""

    scheduler_name: str
    policies: Mapping[tuple[str, str, str], Json]  # by kind, namespace and name


@dataclass(frozen=True)
class Operator:
    """The reader of one kind. `roles` takes a checked object, and raises ValueError."""

    spec: Outline
    roles: Callable[[Json, Environment], Iterable[Role]]
    state: tuple[str, ...] = ()  # the keys to its state in `status`, if it has no conditions
    final_states: tuple[str, ...] = ()

    @property
    def outline(self) -> Outline:
        """Return the outline of a whole object of this kind."""
        return top_level(spec=self.spec)

    def has_ended(self, body: Json) -> bool:
        """Return whether the object's status shows a final state."""
        if self.state:
            return dig(body, "status", *self.state) in self.final_states
        conditions = dig(body, "status", "conditions")
        return isinstance(conditions, list) and any(
            dig(each, "type") in self.final_states and dig(each, "status") == "True"
            for each in conditions
        )


def with_spec(template: Json, **fields: object) -> Json:
    """Return a copy of a pod template with these fields set in its spec."""
    return template | {"spec": template.get("spec", {}) | fields}


def with_container(template: Json, container: Json) -> Json:
    """Return a copy of a pod template with a sidecar. One with no containers stays invalid."""
    containers = dig(template, "spec", "containers")
    return with_spec(template, containers=[*containers, container]) if containers else template


def names_gang_scheduler(templates: Iterable[Json], *others: str) -> bool:
    """Return whether a template names a well-known gang scheduler, or one of the `others`."""
    names = (*_GANG_SCHEDULERS, *others)
    return any(dig(each, "spec", "schedulerName") in names for each in templates)


def with_exclusive_topology(template: Json, topology: str, label: str, group: str) -> Json:
    """Return a copy whose pods share one domain with their own group, and with no other."""
    own = {"key": label, "operator": "In", "values": [group]}
    others = [{"key": label, "operator": "Exists"}, own | {"operator": "NotIn"}]
    affinity = anything(dig(template, "spec", "affinity") or {})
    for side, expressions in (("podAffinity", [own]), ("podAntiAffinity", others)):
        term = {"topologyKey": topology, "labelSelector": {"matchExpressions": expressions}}
        affinity.setdefault(side, {}).setdefault(REQUIRED, []).append(term)
    return with_spec(template, affinity=affinity)
