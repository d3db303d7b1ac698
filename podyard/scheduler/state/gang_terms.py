"""What a gang asks for, from all that its members and its PodGroup state."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from podyard.model.dialects.registry import DIALECT_NAMED
from podyard.model.gang import Membership, PodGroup
from podyard.model.gang_spec import ANYWHERE, GangSpec, Topology, merged
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.pod_groups import priority_of
from podyard.scheduler.state.topology.levels import Request, labels_of, request_for
from podyard.scheduler.values.unschedulable import INVALID_GANG, Unschedulable

WAITING_FOR_GANG = "WaitingForGang"


class GangTerms:
    """The part of a `Gang` that does not depend on where its members are."""

    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        membership: Membership,
        unreadable: Mapping[str, str | None],
    ) -> None:
        """`unreadable` says, by dialect, why no PodGroup can be read."""
        self.key, self.namespace, self.name = membership.key, namespace, membership.name
        self.dialect = DIALECT_NAMED[membership.dialect]
        self._cluster, self._part = cluster, membership.part
        self._unreadable = unreadable
        self._declared: Counter[Membership] = Counter()  # by its unfinished members
        self._spec: tuple[PodGroup | None, GangSpec] | None = None  # None if it is out of date
        self._role_minimums: dict[str, int] = {}
        self._topologies: dict[str, Topology] = {}  # by role

    @property
    def spec(self) -> GangSpec:
        """Return all that its PodGroup and its unfinished members state."""
        group = self._group()
        if self._spec is None or self._spec[0] is not group:
            stated = [each.spec for each in self._declared]
            if group:
                stated.append(group.parts.get(self._part, group.spec))
            spec = merged(stated)
            names = {role.name for role in spec.roles} | {m.role for m in self._declared}
            if len(names) == len(spec.roles) == 1 and spec.topology == ANYWHERE:
                only = spec.roles[0]  # which is the whole gang
                spec = replace(
                    spec, topology=only.topology, roles=(replace(only, topology=ANYWHERE),)
                )
            self._spec = group, spec
            self._role_minimums = {role.name: role.minimum for role in spec.roles if role.minimum}
            self._topologies = {role.name: role.topology for role in spec.roles}
        return self._spec[1]

    @property
    def role_minimums(self) -> Mapping[str, int]:
        """Return the minimum of each role that has one."""
        return self._role_minimums if self.spec.roles else {}

    @property
    def minimum(self) -> int | Unschedulable:
        """Return how many members must start together, or why that is not known."""
        spec, dialect = self.spec, self.dialect
        if spec.min_members:
            return spec.min_members
        if spec.flaw:
            return Unschedulable(INVALID_GANG, spec.flaw)
        if not dialect.api_versions:
            message = f"No member of gang {self.name} has {dialect.minimum_key}."
            return Unschedulable(INVALID_GANG, message)
        problem = f"is not found in {dialect.api_versions[0]}"
        if len(dialect.api_versions) > 1:
            problem = problem.rpartition("/")[0]
        if self._group():
            problem = f"has no pod group {self._part}"
        elif why := self._unreadable.get(dialect.name):
            problem = f"cannot be read: {why}"
        return Unschedulable(WAITING_FOR_GANG, f"Its {dialect.kind} {self.name} {problem}.")

    @property
    def topology(self) -> str:
        """Return the label that all its nodes must agree in, if there is one."""
        required = self.request().required
        return required[-1] if required else ""

    def asked(self, role: str | None = None) -> Topology:
        """Return the topology that the whole gang asks for, or that one role does."""
        spec = self.spec
        return spec.topology if role is None else self._topologies.get(role, ANYWHERE)

    def request(self, role: str | None = None) -> Request:
        """Return the same in terms of the cluster's levels."""
        return request_for(self._cluster, self.asked(role))

    @property
    def ignored(self) -> str:
        """Return a sentence on what it asks for in vain, or an empty string."""
        spec = self.spec
        fields = list(spec.ignored)
        if spec.priority_class and not priority_of(self._cluster.store, spec):
            why = "which is not found, or is the system's"
            fields.append(f"priorityClassName {spec.priority_class[:80]}, {why}")
        if self._cluster.nodes:
            fields += self._unknown_levels()
        if not fields:
            return ""
        return f"Gang {self.name} asks for what podyard does not honour: {'; '.join(fields)}."

    def _unknown_levels(self) -> list[str]:
        """Name the requests that are dropped because the nodes do not say where they are."""
        cluster, found = self._cluster, set()
        for asked in {self.spec.topology, *self._topologies.values()}:
            if asked.preferred and asked.preferred not in request_for(cluster, asked).labels:
                found.add(f"the preferred topology {asked.preferred}, a label that no node has")
            if (asked.required_tier or asked.preferred_tier) and not labels_of(cluster):
                found.add("networkTopology, because no node has a label of topology.levels")
        return sorted(found)

    def _group(self) -> PodGroup | None:
        if not self.dialect.api_versions:
            return None
        return self._cluster.store.get(PodGroup, f"{self.dialect.name}/{self.name}", self.namespace)

    def _declare(self, membership: Membership, sign: int) -> None:
        """Count a member that states this, or one that no longer does."""
        known = membership in self._declared
        self._declared[membership] += sign
        if not self._declared[membership]:
            del self._declared[membership]
        if known != (membership in self._declared):
            self._spec = None
