"""Placeholders keep capacity for the missing members of a gang that has recovery priority."""

from collections.abc import Iterator
from contextlib import contextmanager

from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.events import GangTurnDue
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.gangs import placeholders
from podyard.scheduler.state.cluster import Cluster


def lift_placeholders(backlog: Backlog, unit: Unit) -> None:
    """Lift the gang's placeholders for its turn, and those of younger gangs, whose turns follow."""
    cluster, gangs = backlog.cluster, backlog.gangs
    if unit.key not in gangs.recovering:
        return
    keys = gangs.recovering[gangs.recovering.index(unit.key) :]
    with _without_events(cluster):
        for key in keys:
            for placeholder in gangs.placeholders.get(key, ()):
                cluster.remove(placeholder.pod.uid)
    backlog.queue.requeue_for(map(GangTurnDue, keys))


def keep_placeholders(backlog: Backlog, unit: Unit) -> None:
    """Give placeholders to a gang that has to wait, unless nominations keep its capacity."""
    cluster, gangs = backlog.cluster, backlog.gangs
    gang, kept = gangs.of(unit), []
    if unit.key in gangs.recovering and not any(map(cluster.nomination, gang.waiting)):
        absent = gangs.absent(gang, gangs.candidates(gang), unit.need)
        with _without_events(cluster):
            kept = placeholders.keep(cluster, gang, absent)
    gangs.set_placeholders(unit.key, kept)


@contextmanager
def _without_events(cluster: Cluster) -> Iterator[None]:
    """Requeue no unit for these changes, since a gang mostly takes the same capacity again."""
    before = len(cluster.events)
    yield
    cluster.events.truncate(before)
