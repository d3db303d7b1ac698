"""What the scheduler and the stage that writes ResourceClaims tell each other."""

from enum import Enum, auto

from msgspec.structs import replace

from podyard.model.devices.claims import FINALIZER, Consumer, ResourceClaim, Use
from podyard.model.meta import Owner, Value
from podyard.model.pod import Pod
from podyard.scheduler.values.allocation import DeviceGrant


class Lingering(Value, frozen=True):
    """A claim that no pod needs, but whose devices could not be freed. It is a stored object."""

    namespace: str
    name: str
    version: int
    uses: tuple[Use, ...]


class DevicesUnreadable(Value, frozen=True):
    """Says why the objects of dynamic resource allocation cannot be read. It is a stored object."""

    why: str = ""
    name: str = ""
    version: int = 0


class Availability(Enum):
    """Whether some devices can be written into a claim."""

    FREE = auto()
    CLEARING = auto()  # a claim that no pod needs still lists them
    TAKEN = auto()  # or gone


def as_written(
    claim: ResourceClaim | None, pod: Pod, grant: DeviceGrant
) -> tuple[ResourceClaim, Pod]:
    """Return the claim, which is made if need be, and its pod, once the grant is carried out."""
    if claim is None:
        owner = Owner("Pod", pod.name, pod.uid, controller=True)
        claim = ResourceClaim(grant.claim, *grant.key, 0, grant.spec, owner=owner)
    others = claim.reserved_for if grant.joins else ()
    consumers = tuple(dict.fromkeys([*others, Consumer("pods", pod.name, pod.uid)]))
    finalizers = claim.finalizers if grant.joins and claim.allocation else (FINALIZER,)
    claim = replace(
        claim, allocation=grant.allocation, reserved_for=consumers, finalizers=finalizers
    )
    if (said := pod.devices) is None:
        return claim, pod
    entries = (replace(e, claim=grant.claim) if e.name == grant.entry else e for e in said.claims)
    extended = said.extended_claim if grant.entry else grant.claim
    return claim, replace(
        pod, devices=replace(said, claims=tuple(entries), extended_claim=extended)
    )
