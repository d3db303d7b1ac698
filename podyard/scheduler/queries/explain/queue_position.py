"""What `explain` says of a pod's place in the scheduling queue."""

from collections.abc import Iterator

from podyard.model.duration import spell
from podyard.model.lifetime import TIME_LIMIT, flaw_in
from podyard.model.pod import Pod
from podyard.scheduler.filters import reservations
from podyard.scheduler.queue.backlog import Backlog
from podyard.text import some

_NODES_NAMED = 3


def reservation_facts(backlog: Backlog, pod: Pod) -> Iterator[str]:
    """Yield what the reservation means for the pod, and why its time limit may not count."""
    cluster, reservation = backlog.cluster, backlog.cluster.reservation
    if (text := pod.annotations.get(TIME_LIMIT)) is not None and (flaw := flaw_in(text)):
        yield f"its annotation {TIME_LIMIT} is ignored: {flaw}"
    holder = backlog.queue.get(reservation.key) if reservation else None
    if reservation is None or holder is None:
        return
    names = sorted(reservation.nodes)
    reserved = f"{some(names, _NODES_NAMED)} {'is' if len(names) == 1 else 'are'} reserved for"
    if pod.uid in reservation.pods:
        unknown = ", behind a pod that has no time limit" if reservation.start is None else ""
        yield f"{reserved} it{unknown}"
    elif reservations.rejections(cluster, pod):
        reserved += f" {holder.pods[0].full_name}"
        if reservation.start is None:
            yield f"{reserved}, with no known start, so nothing may backfill"
            return
        window = spell(max(reservation.start - cluster.now, 0))
        yield f"{reserved}; only a time limit under {window} may backfill"
        if pod.lifetime.stated and (why := backlog.no_deadlines):
            yield f"its annotation {TIME_LIMIT} cannot be relied on: {why}"
