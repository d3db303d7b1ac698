"""Describes what a gang asks for. Every dialect decodes to these values."""

from collections.abc import Iterable

from podyard.model.meta import Value
from podyard.model.requests import Amounts
from podyard.model.shape import Shape

MOST_ROLES = 256


class Topology(Value, frozen=True):
    """How close some pods must be, and would like to be. A level is named by its node label."""

    required: str = ""
    preferred: str = ""
    # Volcano counts levels instead of naming them: 1 is the narrowest that is wider than a node.
    required_tier: int = 0
    preferred_tier: int = 0


ANYWHERE = Topology()


class Role(Value, frozen=True):
    """The members of a gang that do one job, such as its workers."""

    name: str
    minimum: int = 0  # so many of them start together with the rest
    topology: Topology = ANYWHERE
    expected: int = 0  # room for so many is kept, even if they are created after the gang starts
    shape: Shape | None = None  # of those


class GangSpec(Value, frozen=True, cache_hash=True):
    """What a pod or a PodGroup states about a gang, or all that they state together."""

    min_members: int = 0  # zero if it is not stated
    roles: tuple[Role, ...] = ()
    min_resources: Amounts = ()  # free when it starts, and kept for its later members
    topology: Topology = ANYWHERE
    priority_class: str = ""
    priority: int | None = None  # if the API server has looked the class up
    may_preempt: bool = True
    queue: str = ""  # which may name a share
    preemptible: bool = True  # as the annotation podyard/preemptible means it
    evicted_whole: bool = False  # it gives up no member alone, even above its minimum
    independent: bool = False  # its pods are only grouped, and none depends on another
    ignored: tuple[str, ...] = ()  # the fields that would change placement, and are not honoured
    flaw: str = ""  # a sentence on why it is invalid

    @property
    def has_later_members(self) -> bool:
        """Return whether it asks for room for members that may not exist when it starts."""
        return bool(self.min_resources) or any(role.expected for role in self.roles)


def merged(specs: Iterable[GangSpec]) -> GangSpec:
    """Return the spec that meets all of these. Of several minimums, the largest counts."""
    specs = list(specs)
    stated: dict[str, list[Role]] = {}
    for spec in specs:
        for role in spec.roles:
            stated.setdefault(role.name, []).append(role)
    flaws = [spec.flaw for spec in specs if spec.flaw]
    if len(stated) > MOST_ROLES:
        return GangSpec(flaw=f"Its gang has more than {MOST_ROLES} roles.")
    roles = tuple(
        Role(
            name,
            max(each.minimum for each in stated[name]),
            _strictest([each.topology for each in stated[name]], flaws),
            max(each.expected for each in stated[name]),
            next((each.shape for each in stated[name] if each.shape), None),
        )
        for name in sorted(stated)
    )
    topology = _strictest([spec.topology for spec in specs], flaws)
    minimum = max((spec.min_members for spec in specs), default=0)
    return GangSpec(
        min_members=minimum and max(minimum, sum(role.minimum for role in roles)),
        roles=roles,
        min_resources=max((spec.min_resources for spec in specs), default=()),
        topology=topology,
        priority_class=max((spec.priority_class for spec in specs), default=""),
        priority=next((spec.priority for spec in specs if spec.priority is not None), None),
        may_preempt=all(spec.may_preempt for spec in specs),
        queue=max((spec.queue for spec in specs), default=""),
        preemptible=all(spec.preemptible for spec in specs),
        evicted_whole=any(spec.evicted_whole for spec in specs),
        independent=any(spec.independent for spec in specs),
        ignored=tuple(sorted({field for spec in specs for field in spec.ignored})),
        flaw=min(flaws, default=""),
    )


def _strictest(stated: list[Topology], flaws: list[str]) -> Topology:
    """Return one request for all that are stated, and add to the flaws if they conflict."""
    required = sorted({each.required for each in stated} - {""})
    if len(required) > 1:
        flaws.append(f"Members differ in podyard/same-topology: {required[0]}, {required[1]}.")
    return Topology(
        min(required, default=""),
        min({each.preferred for each in stated} - {""}, default=""),
        min({each.required_tier for each in stated} - {0}, default=0),
        min({each.preferred_tier for each in stated} - {0}, default=0),
    )
