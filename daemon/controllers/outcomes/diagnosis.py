"""What keeps a pod from getting anywhere at this moment, and whether deleting it is safe."""

from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.model.trouble import Trouble
from podyard.scheduler.filters import unsupported, volume_claims
from podyard.scheduler.filters.gates import GATED
from podyard.scheduler.filters.volume_sharing import taken_claims
from podyard.scheduler.queries.check.shortages import Shortages
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.state.cluster import AllocationKind
from podyard.scheduler.state.gangs import INVALID_GANG, Gang
from podyard.scheduler.state.volumes.claims import WAITING_FOR_VOLUME, claims_of
from podyard.scheduler.values.unschedulable import Unschedulable

log = Log(__name__)

_NEVER_FITS = "NeverFits"
_GANG_INCOMPLETE = "GangIncomplete"
_VOLUME_UNAVAILABLE = "VolumeUnavailable"
# With this share of the nodes not ready, Kubernetes too suspects the network and stops evicting.
_OUTAGE_SHARE = 0.55


class Diagnosis:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._shortages = Shortages(scheduler.cluster)
        self._gang_volumes: dict[Gang, Trouble | None] = {}  # worked out once a pass
        self._being_deleted: dict[str, Trouble] = {}  # members of gangs that could never fit

    def of(self, pod: Pod) -> Trouble | None:
        """Return the pod's trouble. Waiting for room or behind a gate is none."""
        if pod.node:
            return self._of_node(pod.node) or pod.trouble
        claim = self._cluster.allocations.get(pod.uid)
        placed = claim is not None and claim.kind is not AllocationKind.VOLUMES
        if placed or not pod.scheduled or pod.scheduled.reason == GATED:
            return None
        try:
            return self._of_unbound(pod)
        except Exception:  # one strange pod must not stop the rest
            log.exception("cannot judge a pod", pod=pod.full_name)
            return None

    def begin_pass(self) -> None:
        self._gang_volumes.clear()

    def note_deletion(self, pod: Pod) -> None:
        """Keep the diagnosis of the rest of its gang, which will now lack a member as well."""
        gang = self._waiting_gang(pod)
        if gang and pod.uid not in self._being_deleted and (trouble := self.of(pod)):
            self._being_deleted |= dict.fromkeys(gang.waiting, trouble)

    def forget(self, uid: str) -> None:
        self._shortages.forget(uid)
        self._being_deleted.pop(uid, None)

    def _of_node(self, name: str) -> Trouble | None:
        node = self._cluster.nodes.get(name)
        if node is None:
            return Trouble("NodeLost", f"Node {name} is gone.", deletable=True)
        if node.ready:
            return None
        table = self._cluster.table
        not_ready = table.fixed("not ready", lambda: sum(not each.ready for each in table.nodes))
        outage = not_ready >= _OUTAGE_SHARE * len(table)
        return Trouble("NodeLost", f"Node {name} is not ready.", deletable=not outage)

    def _of_unbound(self, pod: Pod) -> Trouble | None:
        if pod.uid not in self._cluster.allocations and (shortage := self._shortages.of(pod)):
            # Another scheduler, or a later release, may place a pod that we do not support.
            return Trouble(
                _NEVER_FITS, shortage, deletable=not unsupported.hold(self._cluster, pod)
            )
        gang = self._waiting_gang(pod)
        if gang is None:
            return self._of_volumes([pod])
        if trouble := _of_gang(gang):
            return self._being_deleted.get(pod.uid, trouble)
        if gang not in self._gang_volumes:
            self._gang_volumes[gang] = self._of_volumes(list(gang.waiting.values()))
        return self._gang_volumes[gang]

    def _waiting_gang(self, pod: Pod) -> Gang | None:
        """Return its gang, unless that has its minimum and the pod waits alone."""
        gangs = self._scheduler.gangs
        return gangs.of_pod[pod.uid] if gangs.key_of(pod.uid) != pod.uid else None

    def _of_volumes(self, pods: list[Pod]) -> Trouble | None:
        """Return what is wrong with the claims of pods that can only be placed together."""
        cluster = self._cluster
        for pod in (pod for pod in pods if pod.shape.volumes):
            if wait := volume_claims.hold(cluster, pod):
                return Trouble(_VOLUME_UNAVAILABLE, wait.message)
            # No volume matches, or provisioning has failed. A claim in use is a wait for room.
            if (
                pod.scheduled
                and pod.scheduled.reason == WAITING_FOR_VOLUME
                and not all(claim.bound for claim in claims_of(cluster, pod))
                and not any(taken_claims(cluster, pod))
            ):
                return Trouble(_VOLUME_UNAVAILABLE, pod.scheduled.message)
        return None


def _of_gang(gang: Gang) -> Trouble | None:
    """Return why the gang cannot be placed whatever room there is. Gated members count."""
    minimum = gang.terms
    if isinstance(minimum, Unschedulable):
        reason = INVALID_GANG if minimum.reason == INVALID_GANG else _GANG_INCOMPLETE
        return Trouble(reason, minimum.message)
    members = gang.succeeded + len(gang.running) + len(gang.waiting)
    if members < minimum:
        return Trouble(_GANG_INCOMPLETE, f"Its gang needs {minimum} members, and has {members}.")
    return None
