"""Changes that may make an unschedulable pod schedulable.

A rejection names the events that could lift it, and the scheduling queue requeues a parked pod
when an equal event is emitted.
"""

from collections.abc import Hashable

from podyard.model.meta import Value


class Event(Value, frozen=True):
    """The base of all events. Two are equal if their types and their fields are."""


class AnythingChanged(Event, frozen=True):
    """A change that could help any unit. It requeues every class."""


class NodeChanged(Event, frozen=True):
    """This node was added, changed or deleted."""

    node: str


class KindChanged(Event, frozen=True):
    """Any stored object of this type was added, changed or deleted."""

    kind: type


class ObjectChanged(Event, frozen=True):
    """One stored object was added, changed or deleted."""

    kind: type
    name: str
    namespace: str = ""


class CapacityFreed(Event, frozen=True):
    """A pod left this node, or what is expected to leave it has changed."""

    node: str


class RemoteDeviceFreed(Event, frozen=True):
    """A device that is not one node's alone has become free."""


class UsageFell(Event, frozen=True):
    """A pod left its node that counted against the caps of this share or user."""

    account: str


class BelowGuarantee(Event, frozen=True):
    """A pod left its node, and this share now holds less than it is guaranteed."""

    share: str


class BorrowersChanged(Event, frozen=True):
    """Pods may be evicted now that a guarantee or `fairness.minRunTime` protected before."""


class HeadroomFreed(Event, frozen=True):
    """A pod left its node, and so left more of a resource that has headroom."""


class PodMoved(Event, frozen=True):
    """A pod with this label came to a node or left one. None stands for any pod."""

    label: tuple[str, str] | None


class AntiAffinityLeft(Event, frozen=True):
    """A pod with this required anti-affinity term left its node."""

    term: Hashable


class ClaimUserLeft(Event, frozen=True):
    """A pod that mounts this PersistentVolumeClaim left its node."""

    name: str
    namespace: str


class GrantsChanged(Event, frozen=True):
    """A grant of this type was made or ended."""

    kind: type


class NominationEnded(Event, frozen=True):
    """One of our nominations ended."""


class NomineeLeft(Event, frozen=True):
    """A pod that another scheduler had nominated for a node is nominated no longer."""


class ReservationChanged(Event, frozen=True):
    """A reservation has changed or ended."""


class GangLeftDomain(Event, frozen=True):
    """The gang's last member left its node, so the gang may choose any topology domain."""

    key: str


class GangTurnDue(Event, frozen=True):
    """This gang is to be tried again, whatever else it waits for."""

    key: str


class GangVictimsChanged(Event, frozen=True):
    """A gang whose members differ in priority has changed, so it may now be evicted whole."""


class PluginVerdictChanged(Event, frozen=True):
    """The plug-in may now say something else of a node."""

    plugin: Hashable


class ThrottleLifted(Event, frozen=True):
    """Binds in this namespace are no longer throttled."""

    namespace: str


class PodFenced(Event, frozen=True):
    """An earlier leader's Binding can no longer land, so no capacity is held back for it."""
