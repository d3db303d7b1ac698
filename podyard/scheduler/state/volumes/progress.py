"""How far a VolumeGrant has been carried out, judged by what the watch shows."""

from podyard.model.storage import PersistentVolume, VolumeClaim
from podyard.scheduler.state.object_store import ObjectStore
from podyard.scheduler.values.allocation import VolumeGrant
from podyard.scheduler.values.volumes import VolumeProgress, VolumeStage


def progress(store: ObjectStore, grant: VolumeGrant) -> VolumeProgress:
    """Return the grant's stage, with the object to write to next or the cause of its failure."""
    claim = store.get(VolumeClaim, grant.claim, grant.namespace)
    if claim is None or claim.uid != grant.claim_uid or claim.terminating:
        return _failed("was deleted")
    if claim.lost:
        return _failed("has lost its volume")
    if claim.volume:
        known = claim.bound and store.get(PersistentVolume, claim.volume)
        return VolumeProgress(VolumeStage.DONE if known else VolumeStage.ASKED)
    if grant.volume:
        return _of_binding(claim, store.get(PersistentVolume, grant.volume), grant.volume)
    if claim.selected_node not in (None, grant.node):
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
