"""Tells first fit where to try each member: in as few domains as were chosen, and then in any.

A role that asks for a topology of its own gets its domain when its first member's turn comes, so
that the choice takes account of the roles that were placed before it.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

from podyard.model.pod import Pod
from podyard.scheduler.search.gangs.bounds import EquivalenceClass
from podyard.scheduler.search.gangs.domains import DomainChoice
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex, role_of
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.levels import Domains


class Steering:
    """The scopes for one pass of first fit. The last of a member's scopes is always `scope`."""

    def __init__(
        self,
        cluster: Cluster,
        classes: Sequence[EquivalenceClass],
        scope: Scope,
        fewest: Domains | None = None,
        choice: type[DomainChoice] = DomainChoice,
    ) -> None:
        self.scope, self._cluster, self._choice = scope, cluster, choice
        self._of_gang = [scope.in_domain(classes[0][0], fewest), scope] if fewest else [scope]
        self._of_role: dict[str, list[Scope]] = {}
        self._classes: dict[str, list[EquivalenceClass]] = defaultdict(list)  # by role
        for members in classes:
            self._classes[role_of(members[0])].append(members)

    def scopes(self, pod: Pod, left: int) -> Sequence[Scope]:
        """Return the scopes to try in turn for a member, of which `left` are still to be placed."""
        role = role_of(pod)
        if role not in self._of_role:
            self._of_role[role] = [*self._for_role(pod, left), *self._of_gang]
        return self._of_role[role]

    def _for_role(self, pod: Pod, left: int) -> list[Scope]:
        cluster, role = self._cluster, role_of(pod)
        gang = cluster.index(GangIndex).of(pod)
        if gang is None or not (request := gang.request(role)).labels:
            return []
        classes, placed_on = self._classes[role], list(gang.role_nodes.get(role, ()))
        need = min(sum(map(len, classes)), gang.places_for(role) or left, left)
        choices = [
            (scope, self._choice(cluster, classes, need, scope, request, placed_on))
            for scope in self._of_gang
        ]
        for level, (scope, choice) in product(request.widening(), choices):
            if ranked := choice.ranked(level):
                inside = scope.in_domain(pod, ranked[0].domain)
                return [inside.in_domain(pod, choice.fewest(ranked[0])), inside]
        return [self.scope.in_domain(pod, choices[-1][1].roomiest(request.required).domain)]
