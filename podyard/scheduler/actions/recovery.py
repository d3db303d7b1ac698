"""Placeholders keep capacity for the missing members of a degraded gang, and for later members.

These changes requeue no other unit, since a gang mostly takes the same capacity again. For a large
gang they take several steps, between which no other unit may have a turn.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.gangs import later_members, placeholders
from podyard.scheduler.search.work import BATCH
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang
from podyard.scheduler.state.reservations import Reservations
from podyard.scheduler.values.allocation import Allocation
from podyard.scheduler.values.events import GangTurnDue
from podyard.scheduler.values.steps import Steps, in_batches


def lift_placeholders(backlog: Backlog, unit: Unit) -> Steps[None]:
    """Lift the gang's placeholders for its turn, and those of younger gangs, whose turns follow."""
    cluster, keys = backlog.cluster, _with_younger(backlog, unit)
    for batch in in_batches(_placeholders_of(backlog, keys), 4 * BATCH):
        with cluster.events.muted():
            for placeholder in batch:
                cluster.remove(placeholder.pod.uid)
        yield
    backlog.queue.requeue_for(map(GangTurnDue, keys))


def restore_placeholders(backlog: Backlog, unit: Unit) -> None:
    """Put the lifted placeholders back between two steps of a gang's search."""
    with backlog.cluster.events.muted():
        for placeholder in _placeholders_of(backlog, _with_younger(backlog, unit)):
            backlog.cluster.put(placeholder)


def keep_placeholders(backlog: Backlog, unit: Unit, gang: Gang) -> Steps[None]:
    """Give placeholders to a gang that has to wait, unless nominations keep its capacity."""
    cluster, gangs, kept = backlog.cluster, backlog.gangs, list[Allocation]()
    if unit.key in gangs.recovering and not any(map(cluster.nomination, gang.waiting)):
        if gangs.has_recovery_priority(gang):
            absent = gangs.absent(gang, gangs.candidates(gang), unit.need)
            for batch in placeholders.batches(absent):
                yield
                with _quietly(cluster):
                    kept += placeholders.keep(cluster, gang, batch, kept)
        if gang.keeps_room and not kept:
            with _quietly(cluster):
                kept, is_all = later_members.keep(cluster, gang, unit.pods[0])
            (gangs.rooms.kept.add if is_all else gangs.rooms.kept.discard)(gang.key)
    gangs.set_placeholders(unit.key, kept)


@contextmanager
def _quietly(cluster: Cluster) -> Iterator[None]:
    """Emit no event, and hide the reservations, which placeholders need not honour.

    Reservations are planned around placeholders. If these also gave way to them where they could,
    each could move the other for ever.
    """
    held, cluster.reservations = cluster.reservations, Reservations()
    try:
        with cluster.events.muted():
            yield
    finally:
        cluster.reservations = held


def _placeholders_of(backlog: Backlog, keys: list[str]) -> list[Allocation]:
    return [each for key in keys for each in backlog.gangs.placeholders.get(key, ())]


def _with_younger(backlog: Backlog, unit: Unit) -> list[str]:
    recovering = backlog.gangs.recovering
    if unit.key not in recovering:
        return []
    if not backlog.gangs.has_recovery_priority(backlog.gangs.of(unit)):
        return [unit.key]  # its later members have no right to the room of other gangs
    return recovering[recovering.index(unit.key) :]
