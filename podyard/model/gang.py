"""Describes how a pod belongs to a gang, and the objects that some gangs refer to."""

from collections.abc import Mapping
from functools import lru_cache

from podyard.model.gang_spec import GangSpec
from podyard.model.meta import Value

STARTED = "podyard/gang-started"  # we put it on some members of a gang that reached its minimum
ABANDONED = "podyard/gang-abandoned"  # and this, with the pod's UID, before we evict a partial one
GAVE_WAY = "podyard/gave-way-to"  # on a Job that we suspended, so that another gang gets its quota


class Membership(Value, frozen=True, cache_hash=True):
    """What a pod says about the gang that it belongs to."""

    key: str  # the gang's: namespace/dialect/name, and more if the name does not identify it
    dialect: str
    name: str  # the gang's, which is also that of its PodGroup
    spec: GangSpec = GangSpec()
    role: str = ""
    part: str = ""  # which of its PodGroup's `parts` describes the gang


@lru_cache(maxsize=1024)
def shared(membership: Membership) -> Membership:
    """Return the first of several equal memberships, so that the rest can be freed."""
    return membership


class PodGroup(Value, frozen=True):
    """An object of any dialect that describes a gang, or several."""

    uid: str
    namespace: str
    name: str  # dialect/name, since PodGroups of two dialects may share a name
    version: int
    spec: GangSpec
    phase: str = ""
    created: float = 0.0
    parts: Mapping[str, GangSpec] = {}  # by name, if it describes several

    @property
    def key(self) -> str:
        """Return the key that its members have in `Membership.key`, if it has no parts."""
        return f"{self.namespace}/{self.name}"

    @property
    def own_name(self) -> str:
        """Return the object's name in the API, without the dialect."""
        return self.name.partition("/")[2]
