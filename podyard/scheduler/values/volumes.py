"""What the scheduler and the volume binder tell each other about unbound claims."""

from enum import Enum, auto

from podyard.model.meta import Value
from podyard.model.storage import PersistentVolume, VolumeClaim


class Declined(Value, frozen=True):
    """The nodes for which a claim's provisioner has lately given up. It is a stored object."""

    namespace: str
    name: str
    version: int
    nodes: frozenset[str]


class VolumeStage(Enum):
    """How far a VolumeGrant has been carried out."""

    UNASKED = auto()  # the volume does not name the claim, or the claim does not name the node
    ASKED = auto()  # the volume controller or the provisioner has the next move
    DONE = auto()
    FAILED = auto()


class VolumeProgress(Value, frozen=True):
    """The stage of a VolumeGrant, with what is needed to take it further or to report it."""

    stage: VolumeStage
    subject: VolumeClaim | PersistentVolume | None = None  # what the request is written on
    problem: str = ""
