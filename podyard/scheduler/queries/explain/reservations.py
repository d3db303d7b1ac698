"""What `explain` and the notices say of reservations, and of what stands in their way."""

from collections.abc import Iterable, Iterator
from itertools import islice

from podyard.model.duration import spell
from podyard.model.lifetime import TIME_LIMIT, flaw_in
from podyard.model.pod import Pod
from podyard.scheduler.filters import reservations
from podyard.scheduler.filters.usable_nodes import usable_nodes
from podyard.scheduler.queries.line import job_names
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.search import blockers
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.time_limits import stated_end
from podyard.scheduler.values.reservation import Obstacle, ObstacleKind, Reservation
from podyard.text import some

_NAMED, _MOST_REPORTED = 3, 200


def reservation_facts(backlog: Backlog, pod: Pod) -> Iterator[str]:
    """Yield what is reserved for the pod or why nothing is, and what is kept from it."""
    cluster, known = backlog.cluster, backlog.parked.of(backlog.gangs.key_of(pod.uid))
    if (text := pod.annotations.get(TIME_LIMIT)) is not None and (flaw := flaw_in(text)):
        yield f"its annotation {TIME_LIMIT} is ignored: {flaw}"
    if own := cluster.reservations.of(pod.uid):
        yield f"{_reserved(own)} it{_behind(cluster, own, pod)}"
    elif known and known.obstacle:
        yield f"it has no reservation: {_prevented_by(cluster, known.obstacle)}"
    elif why := _not_yet(backlog, pod):
        yield f"it has no reservation yet: {why}"
    rejected = reservations.rejections(cluster, pod)
    if not (rejected and rejected[0].nodes.any()):
        return
    suitable = rejected[0].nodes & usable_nodes(cluster, [pod])
    names = {cluster.table.nodes[row].name for row in suitable.nonzero()[0]}
    in_the_way = [each for each in reservations.honoured(cluster, pod) if each.nodes & names]
    for each in reservations.honoured(cluster, pod):
        if kept := sorted(each.leeway.keys() & names):
            yield f"room on {some(kept, _NAMED)} is kept for work that keeps delaying a reservation"
    for each in in_the_way[:_NAMED]:
        holder = backlog.queue.get(each.key)
        reserved = f"{_reserved(each)} {_names(holder.pods[:1]) if holder else 'earlier work'}"
        if each.kept_from > cluster.now:
            window = spell(each.kept_from - cluster.now)
            yield f"{reserved}; only a time limit under {window} may backfill"
        elif each.start is None:
            yield f"{reserved}, with no known start, so nothing may backfill"
        else:
            yield f"{reserved}, which is about to start"
    if pod.lifetime.stated and (why := cluster.no_deadlines):
        yield f"its annotation {TIME_LIMIT} cannot be relied on: {why}"


def blocked_reservations(backlog: Backlog) -> dict[str, str]:
    """Say what prevents or delays a reservation, by the UID of the first pod of each unit."""
    cluster, blocked = backlog.cluster, {}
    stopped = (each for each in backlog.parked.by_key.values() if each.obstacle)
    for each in islice(stopped, _MOST_REPORTED):
        assert each.obstacle is not None
        blocked[each.first.pods[0].uid] = _prevented_by(cluster, each.obstacle)
    for held in cluster.reservations.all[:_MOST_REPORTED]:
        if (holder := backlog.queue.get(held.key)) and (why := _delayed_by(cluster, held)):
            blocked[holder.pods[0].uid] = why
    return blocked


def _prevented_by(cluster: Cluster, obstacle: Obstacle) -> str:
    """Say what prevents a reservation."""
    pods = _names(place[0] for place in map(cluster.place_of, obstacle.pods) if place)
    if obstacle.kind is ObstacleKind.MAX_SHARE:
        return "it needs more of the nodes than backfill.maxShare allows"
    if obstacle.kind is ObstacleKind.NO_LIMIT:
        return f"it waits for pods that have no time limit and may never end, such as {pods}"
    return f"it would not fit even once every pod that can end has; these will not end: {pods}"


def _delayed_by(cluster: Cluster, reservation: Reservation) -> str | None:
    """Say which pods keep a reservation from having a start that can be relied on, if any do."""
    last = blockers.last_to_end(cluster, reservation)
    if reservation.awaits:
        pods = _names(pod for pod in last if pod.uid in reservation.awaits)
        return f"it waits for pods that have no time limit, such as {pods}"
    late = [p for p in last if p.started and stated_end(cluster, p, p.started) < cluster.now]
    return (
        f"it waits for pods that have overrun their time limits: {_names(late)}" if late else None
    )


def _reserved(reservation: Reservation) -> str:
    names = sorted(reservation.amounts)
    return f"{some(names, _NAMED)} {'is' if len(names) == 1 else 'are'} reserved for"


def _behind(cluster: Cluster, reservation: Reservation, pod: Pod) -> str:
    if why := _delayed_by(cluster, reservation):
        return f"; {why}"
    last = blockers.last_to_end(cluster, reservation)
    return f", behind {job_names(last, _NAMED, pod)}" if last else ""


def _not_yet(backlog: Backlog, pod: Pod) -> str | None:
    cluster, unit = backlog.cluster, backlog.unit_of(pod.uid)
    known, settings = unit and backlog.parked.of(unit.key), cluster.settings.backfill
    if not (unit and known and known.lacks_nodes and known.pool.size and settings.max_share):
        return None
    holders = (backlog.parked.of(each.key) for each in cluster.reservations)
    count = sum(1 for each in holders if each and each.pool is known.pool)
    if settings.depth and count >= settings.depth:
        return f"earlier work holds the {settings.depth} that backfill.depth allows on its nodes"
    return f"earlier work holds {count} on its nodes" if count and not settings.depth else None


def _names(pods: Iterable[Pod]) -> str:
    return job_names(pods, _NAMED) or "one that has just left"
