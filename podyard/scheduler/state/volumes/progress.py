"""How far a claim has come on the way that its pod was promised, judged by what the watch shows."""

from podyard.model.storage import PersistentVolume, VolumeClaim
from podyard.scheduler.state.object_store import ObjectStore
from podyard.scheduler.state.volumes.plan import VolumeGrant
from podyard.scheduler.values.volumes import VolumeProgress, VolumeStage


def progress(store: ObjectStore, step: VolumeGrant) -> VolumeProgress:
    claim = store.get(VolumeClaim, step.claim, step.namespace)
    if claim is None or claim.uid != step.claim_uid or claim.terminating:
        return _failed("was deleted")
    if claim.lost:
        return _failed("has lost its volume")
    if claim.volume:
        known = claim.bound and store.get(PersistentVolume, claim.volume)
        return VolumeProgress(VolumeStage.DONE if known else VolumeStage.ASKED)
    if step.volume:
        return _of_binding(claim, store.get(PersistentVolume, step.volume), step.volume)
    if claim.selected_node not in (None, step.node):
        return _failed(f"is being provisioned for node {claim.selected_node} instead")
    return VolumeProgress(VolumeStage.ASKED if claim.selected_node else VolumeStage.UNASKED, claim)


def _of_binding(claim: VolumeClaim, volume: PersistentVolume | None, name: str) -> VolumeProgress:
    if volume and volume.can_hold(claim):
        if volume.claim and volume.is_for(claim):
            return VolumeProgress(
                VolumeStage.ASKED if volume.claim.uid else VolumeStage.UNASKED, volume
            )
        if volume.available:
            return VolumeProgress(VolumeStage.UNASKED, volume)
    return _failed(f'can no longer have PersistentVolume "{name}"')


def _failed(problem: str) -> VolumeProgress:
    return VolumeProgress(VolumeStage.FAILED, problem=problem)


Stage, Progress = VolumeStage, VolumeProgress  # TRANSITION
