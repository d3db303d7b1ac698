"""Capacity that is assigned to a pod before it is bound, and the grants that come with it."""

from enum import StrEnum

from podyard.model.devices.claims import ClaimKey, DeviceAllocation
from podyard.model.devices.requests import ClaimSpec
from podyard.model.meta import Value
from podyard.model.pod import Pod


class VolumeGrant(Value, frozen=True, tag="volume"):
    """What must happen to a PersistentVolumeClaim before its pod can be bound."""

    namespace: str
    claim: str
    claim_uid: str
    node: str
    volume: str  # the one to bind it to; empty if one is to be provisioned for the node


class DeviceGrant(Value, frozen=True, tag="devices"):
    """The devices that a ResourceClaim must have before its pod can be bound."""

    namespace: str
    claim: str
    entry: str  # its name among the pod's `resourceClaims`; empty if it is for extended resources
    spec: ClaimSpec
    allocation: DeviceAllocation
    joins: bool = False  # the claim has these devices already, or another pod's grant gives them

    @property
    def key(self) -> ClaimKey:
        """Return the claim's namespace and name."""
        return self.namespace, self.claim


class Deadline(Value, frozen=True, tag="deadline"):
    """The pod must have this activeDeadlineSeconds, or less, before it is bound."""

    seconds: int
    source: str = (
        ""  # in words that follow "from"; empty for the annotation of a pod that backfills
    )


# What a filter assigns to a pod besides capacity. The tags let the journal copy any of them.
Grant = VolumeGrant | DeviceGrant | Deadline


class AllocationKind(StrEnum):
    """What an allocation is for."""

    BIND = "bind"
    NOMINATION = "nomination"  # to be bound once its victims have left
    PLACEHOLDER = "seat"  # for a missing member of a gang; its pod does not exist
    EXTENDER_OFFER = "hold"  # for an extender pod, until kube-scheduler asks us to bind it
    ADMISSION = "admission"  # for a pod that a submitted Job is about to make


class Allocation(Value, frozen=True):
    """A pod that is not bound yet, and the node whose capacity it already takes."""

    pod: Pod
    node: str
    kind: AllocationKind = AllocationKind.BIND
    grants: tuple[Grant, ...] = ()
    victims: tuple[Pod, ...] = ()  # of a nomination; some may be terminating already
    volumes_bound: bool = False  # no VolumeGrant is left for us to carry out
    awaits_gang: bool = False  # its Binding waits for the rest of its gang, or for its devices
    backfills: bool = False  # it was let in ahead of a reservation, which a long wait could delay

    @property
    def volume_grants(self) -> list[VolumeGrant]:
        """Return the grants for the pod's unbound claims."""
        return [grant for grant in self.grants if isinstance(grant, VolumeGrant)]

    @property
    def device_grants(self) -> list[DeviceGrant]:
        """Return the grants for the pod's ResourceClaims."""
        return [grant for grant in self.grants if isinstance(grant, DeviceGrant)]

    @property
    def deadline(self) -> Deadline | None:
        """Return the shortest of the deadlines that the pod must have."""
        if not self.grants:
            return None
        deadlines = (grant for grant in self.grants if isinstance(grant, Deadline))
        return min(deadlines, key=lambda grant: grant.seconds, default=None)

    @property
    def awaits_volumes(self) -> bool:
        """Return whether volumes must still be bound before the pod can be."""
        if not self.grants or self.volumes_bound:
            return False
        return self.kind is AllocationKind.BIND and bool(self.volume_grants)

    @property
    def is_revocable(self) -> bool:
        """Return whether no Binding can be out yet, so that the allocation can simply be ended."""
        unsent = self.kind in (AllocationKind.NOMINATION, AllocationKind.EXTENDER_OFFER)
        return unsent or self.awaits_gang or self.awaits_volumes


# The allocations that were made for one pod or gang. There are none if it has to wait.
Decision = list[Allocation]
