"""How far a claim has come on the way that its pod was promised, judged by what the watch shows."""

from enum import Enum, auto

from podyard.model.meta import Value
from podyard.model.storage import PersistentVolume, VolumeClaim
from podyard.scheduler.state.object_store import ObjectStore
from podyard.scheduler.state.volumes.plan import VolumeGrant


class Stage(Enum):
    UNASKED = auto()  # the volume does not name the claim, or the claim does not name the node
    ASKED = auto()  # the volume controller or the provisioner has the next move
    DONE = auto()
    FAILED = auto()


class Progress(Value, frozen=True):
    stage: Stage
    subject: VolumeClaim | PersistentVolume | None = None  # what the request is written on
    problem: str = ""


def progress(store: ObjectStore, step: VolumeGrant) -> Progress:
    claim = store.get(VolumeClaim, step.claim, step.namespace)
    if claim is None or claim.uid != step.claim_uid or claim.terminating:
        return _failed("was deleted")
    if claim.lost:
        return _failed("has lost its volume")
    if claim.volume:
        known = claim.bound and store.get(PersistentVolume, claim.volume)
        return Progress(Stage.DONE if known else Stage.ASKED)
    if step.volume:
        return _of_binding(claim, store.get(PersistentVolume, step.volume), step.volume)
    if claim.selected_node not in (None, step.node):
        return _failed(f"is being provisioned for node {claim.selected_node} instead")
    return Progress(Stage.ASKED if claim.selected_node else Stage.UNASKED, claim)


def _of_binding(claim: VolumeClaim, volume: PersistentVolume | None, name: str) -> Progress:
    if volume and volume.can_hold(claim):
        if volume.claim and volume.is_for(claim):
            return Progress(Stage.ASKED if volume.claim.uid else Stage.UNASKED, volume)
        if volume.available:
            return Progress(Stage.UNASKED, volume)
    return _failed(f'can no longer have PersistentVolume "{name}"')


def _failed(problem: str) -> Progress:
    return Progress(Stage.FAILED, problem=problem)
