"""What the volume controllers would do as simulated time passes. Nothing is provisioned."""

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.model.storage import ClaimRef, PersistentVolume, VolumeClaim
from podyard.placement.engine import Engine
from podyard.placement.storage.plan import Step


class Volumes:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._store = engine, engine.cluster.store
        self._unbound: dict[str, tuple[VolumeClaim, PersistentVolume]] = {}  # by the claim's UID

    def bind(self, step: Step) -> None:
        claim = self._store.get(VolumeClaim, step.claim, step.namespace)
        volume = self._store.get(PersistentVolume, step.volume)
        if claim and volume and not claim.bound:
            self._unbound[claim.uid] = claim, volume
            taker = ClaimRef(claim.namespace, claim.name, claim.uid)
            self._engine.observe(replace(volume, claim=taker, available=False))
            self._engine.observe(replace(claim, volume=volume.name, bound=True))

    def release(self, pod: Pod) -> None:
        """Only its ephemeral volumes are free again."""
        for claim in self._ephemeral_claims(pod):
            for as_it_was in self._unbound.pop(claim.uid, ()):
                self._engine.observe(as_it_was)

    def hand_on(self, ended: Pod, successor: Pod) -> None:
        """Give the successor ephemeral claims like those of the pod that has ended."""
        for claim in self._ephemeral_claims(ended):
            name = successor.name + claim.name.removeprefix(ended.name)
            uid = f"{successor.uid}/{name}"
            self._engine.observe(replace(claim, uid=uid, name=name, owner_uid=successor.uid))

    def _ephemeral_claims(self, pod: Pod) -> list[VolumeClaim]:
        names = (volume.claim_name(pod.name) for volume in pod.shape.volumes if volume.ephemeral)
        claims = (self._store.get(VolumeClaim, name, pod.namespace) for name in names if name)
        return list(filter(None, claims))
