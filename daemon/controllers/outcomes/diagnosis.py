"""Says what keeps a pod from making progress at this moment, and whether deleting it is safe."""

from collections import Counter

from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.model.trouble import Trouble
from podyard.scheduler.values.gang_status import GangStatus
from podyard.scheduler.values.unschedulable import (
    GATED,
    INVALID_GANG,
    WAITING_FOR_VOLUME,
    Unschedulable,
)
from podyard.scheduler.values.volumes import VolumeStage
from podyard.scheduler.view import SchedulerView

log = Log(__name__)

_NEVER_FITS = "NeverFits"
_GANG_INCOMPLETE = "GangIncomplete"
_VOLUME_UNAVAILABLE = "VolumeUnavailable"
# With this share of the nodes not ready, Kubernetes too suspects the network and stops evicting.
_OUTAGE_SHARE = 0.55


class Diagnosis:
    """Finds a pod's trouble from its status, its node, its gang and its volume claims."""

    def __init__(self, view: SchedulerView) -> None:
        self._view = view
        self._gang_volumes: dict[GangStatus, Trouble | None] = {}  # worked out once a pass
        self._being_deleted: dict[str, Trouble] = {}  # members of gangs that could never fit

    def of(self, pod: Pod) -> Trouble | None:
        """Return the pod's trouble. Waiting for capacity, a gate or a hold is none."""
        if pod.node:
            return self._of_node(pod.node) or pod.trouble
        try:
            return self._of_unbound(pod)
        except Exception:  # one strange pod must not stop the rest
            log.exception("cannot judge a pod", pod=pod.full_name)
            return None

    def begin_pass(self) -> None:
        """Drop what the last pass worked out for whole gangs."""
        self._gang_volumes.clear()

    def note_deletion(self, pod: Pod) -> None:
        """Keep the diagnosis of the rest of its gang, which will now lack a member as well."""
        gang = self._view.waiting_gang(pod.uid)
        if gang and pod.uid not in self._being_deleted and (trouble := self.of(pod)):
            self._being_deleted |= dict.fromkeys(gang.waiting, trouble)

    def forget(self, uid: str) -> None:
        """Drop what is kept for a pod that no longer waits."""
        self._being_deleted.pop(uid, None)

    def _of_node(self, name: str) -> Trouble | None:
        node = self._view.nodes.get(name)
        if node is None:
            return Trouble("NodeLost", f"Node {name} is gone.", deletable=True)
        if node.ready:
            return None
        outage = self._view.capacity.not_ready() >= _OUTAGE_SHARE * len(self._view.nodes)
        return Trouble("NodeLost", f"Node {name} is not ready.", deletable=not outage)

    def _of_unbound(self, pod: Pod) -> Trouble | None:
        view, condition = self._view, pod.scheduled
        if (pod := view.pending.get(pod.uid, pod)).workload.hold:
            return None
        gang = view.waiting_gang(pod.uid)
        if condition and pod.uid not in view.allocations:
            if condition.reason == GATED:
                return None
            if never := view.never_fits(pod):
                return Trouble(_NEVER_FITS, never.message, deletable=never.certain)
            if gang and (trouble := _of_gang(gang)):
                return self._being_deleted.get(pod.uid, trouble)
        if pod.uid in view.allocations and not view.nomination(pod.uid):
            gang = view.gang_of.get(pod.uid)  # it is not bound until its peers' volumes are
        if gang is None:
            return self._of_volumes([pod])
        if gang not in self._gang_volumes:
            self._gang_volumes[gang] = self._of_volumes(
                [p for p in gang.members.values() if p.needs_node]
            )
        return self._gang_volumes[gang]

    def _of_volumes(self, pods: list[Pod]) -> Trouble | None:
        """Return what is wrong with the claims of pods that can only be placed together."""
        view = self._view
        for pod in (pod for pod in pods if pod.shape.volumes):
            if message := self._volume_delay(pod):
                return Trouble(_VOLUME_UNAVAILABLE, message)
        rejected = (pod for pod in pods if pod.scheduled and pod.uid not in view.allocations)
        message = view.volume_trouble(rejected)
        return None if message is None else Trouble(_VOLUME_UNAVAILABLE, message)

    def _volume_delay(self, pod: Pod) -> str | None:
        """Return what a placed pod's volumes wait for, or why its wait has just been given up."""
        view = self._view
        if (why := view.backed_off.get(pod.uid)) and why.reason == WAITING_FOR_VOLUME:
            return why.message
        allocation = view.allocations.get(pod.uid)
        for grant in allocation.volume_grants if allocation and allocation.awaits_volumes else ():
            if view.volume_progress(grant).stage is VolumeStage.ASKED:
                return f'PersistentVolumeClaim "{grant.claim}" was asked for, and is not bound.'
        return None


def _of_gang(gang: GangStatus) -> Trouble | None:
    """Return why the gang cannot be placed whatever capacity there is. Gated members count."""
    minimum = gang.placeable_minimum
    if isinstance(minimum, Unschedulable):
        reason = INVALID_GANG if minimum.reason == INVALID_GANG else _GANG_INCOMPLETE
        return Trouble(reason, minimum.message)
    members = gang.succeeded + len(gang.running) + len(gang.waiting)
    if members < minimum:
        return Trouble(_GANG_INCOMPLETE, f"Its gang needs {minimum} members, and has {members}.")
    unplaced = (pod for uid, pod in gang.waiting.items() if uid not in gang.present)
    lacking = gang.lacking_role(Counter(pod.gang.role for pod in unplaced if pod.gang))
    return Trouble(_GANG_INCOMPLETE, lacking) if lacking and not gang.nomination_order else None
