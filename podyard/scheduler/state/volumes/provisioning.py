"""What the volume controllers would do as simulated time passes."""

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.model.selectors import NodeSelectorTerm, Requirement
from podyard.model.storage import ClaimRef, PersistentVolume, VolumeClaim
from podyard.model.storage_drivers import StorageClass
from podyard.model.storage_migration import Disk
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.allocation import VolumeGrant

_SHARED = {"ReadWriteMany", "ReadOnlyMany"}
_TOPOLOGY_KEYS = ("topology.kubernetes.io/zone", "kubernetes.io/hostname")


class Provisioning:
    """Binds and provisions volumes at once, for a simulation or a forecast."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._store = cluster, cluster.store
        self._unbound: dict[str, tuple[VolumeClaim, PersistentVolume]] = {}  # by the claim's UID

    def bind(self, grant: VolumeGrant) -> None:
        """Bind the grant's claim to its volume, or to a new one."""
        claim = self._store.all(VolumeClaim).get((grant.namespace, grant.claim))
        volume = self._store.all(PersistentVolume).get(("", grant.volume))
        if claim and volume and not claim.bound:
            self._unbound[claim.uid] = claim, volume
            taker = ClaimRef(claim.namespace, claim.name, claim.uid)
            self._store.put(replace(volume, claim=taker, available=False))
            self._store.put(replace(claim, volume=volume.name, bound=True))
        elif claim and not (claim.bound or claim.owner_uid):  # an ephemeral one has no later user
            self._provision(claim, grant.node)

    def _provision(self, claim: VolumeClaim, node: str) -> None:
        """Bind a claim to a new volume. Only one that nodes share can be reached from them all."""
        labels = self._cluster.nodes[node].labels
        key = next((key for key in _TOPOLOGY_KEYS if key in labels), None)
        affinity = None
        if key and claim.access_modes.isdisjoint(_SHARED):
            affinity = (NodeSelectorTerm((Requirement(key, "In", (labels[key],)),)),)
        name = f"pvc-{claim.uid}"
        storage_class = self._store.all(StorageClass).get(("", claim.storage_class))
        volume = PersistentVolume(
            uid=name,
            name=name,
            version=0,
            labels={},
            storage_class=claim.storage_class,
            attributes_class=claim.attributes_class,
            size=claim.size,
            access_modes=claim.access_modes,
            volume_mode=claim.volume_mode,
            affinity=affinity,
            disk=Disk(storage_class.provisioner, name) if storage_class else None,
            claim=ClaimRef(claim.namespace, claim.name, claim.uid),
            available=False,
            terminating=False,
        )
        self._store.put(volume)
        self._store.put(replace(claim, volume=name, bound=True))

    def release(self, pod: Pod) -> None:
        """Free the ephemeral volumes of a pod that has ended. Others stay with their claims."""
        for claim in self._ephemeral_claims(pod):
            for as_it_was in self._unbound.pop(claim.uid, ()):
                self._store.put(as_it_was)

    def hand_on(self, ended: Pod, successor: Pod) -> None:
        """Give the successor ephemeral claims like those of the pod that has ended."""
        for claim in self._ephemeral_claims(ended):
            name = successor.name + claim.name.removeprefix(ended.name)
            uid = f"{successor.uid}/{name}"
            self._store.put(replace(claim, uid=uid, name=name, owner_uid=successor.uid))

    def _ephemeral_claims(self, pod: Pod) -> list[VolumeClaim]:
        names = (volume.claim_name(pod.name) for volume in pod.shape.volumes if volume.ephemeral)
        claims = (self._store.all(VolumeClaim).get((pod.namespace, name)) for name in names if name)
        return list(filter(None, claims))
