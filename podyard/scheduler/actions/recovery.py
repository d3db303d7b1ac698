"""Placeholders keep capacity for the missing members of a degraded gang, and for later members."""

from collections.abc import Iterator
from contextlib import contextmanager

from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.gangs import later_members, placeholders
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.events import GangTurnDue


def lift_placeholders(backlog: Backlog, unit: Unit) -> None:
    """Lift the gang's placeholders for its turn, and those of younger gangs, whose turns follow."""
    keys = _with_younger(backlog, unit)
    with _without_events(backlog.cluster):
        for key in keys:
            for placeholder in backlog.gangs.placeholders.get(key, ()):
                backlog.cluster.remove(placeholder.pod.uid)
    backlog.queue.requeue_for(map(GangTurnDue, keys))


def restore_placeholders(backlog: Backlog, unit: Unit) -> None:
    """Put the lifted placeholders back between two steps of a gang's search."""
    with _without_events(backlog.cluster):
        for key in _with_younger(backlog, unit):
            for placeholder in backlog.gangs.placeholders.get(key, ()):
                backlog.cluster.put(placeholder)


def keep_placeholders(backlog: Backlog, unit: Unit) -> None:
    """Give placeholders to a gang that has to wait, unless nominations keep its capacity."""
    cluster, gangs = backlog.cluster, backlog.gangs
    gang, kept = gangs.of(unit), []
    if unit.key in gangs.recovering and not any(map(cluster.nomination, gang.waiting)):
        with _without_events(cluster):
            if gangs.has_recovery_priority(gang):
                absent = gangs.absent(gang, gangs.candidates(gang), unit.need)
                kept = placeholders.keep(cluster, gang, absent)
            if gang.keeps_room and not kept:
                kept, is_all = later_members.keep(cluster, gang, unit.pods[0])
                (gangs.rooms.kept.add if is_all else gangs.rooms.kept.discard)(gang.key)
    gangs.set_placeholders(unit.key, kept)


def _with_younger(backlog: Backlog, unit: Unit) -> list[str]:
    recovering = backlog.gangs.recovering
    if unit.key not in recovering:
        return []
    if not backlog.gangs.has_recovery_priority(backlog.gangs.of(unit)):
        return [unit.key]  # its later members have no right to the room of other gangs
    return recovering[recovering.index(unit.key) :]


@contextmanager
def _without_events(cluster: Cluster) -> Iterator[None]:
    """Requeue no unit for these changes, since a gang mostly takes the same capacity again."""
    before = len(cluster.events)
    yield
    cluster.events.truncate(before)
