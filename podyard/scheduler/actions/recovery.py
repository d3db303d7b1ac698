"""Placeholders keep capacity for the missing members of a gang that has recovery priority."""

from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.gangs import another_turn
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.gangs import placeholders


def lift_placeholders(backlog: Backlog, unit: Unit) -> None:
    """Lift the gang's placeholders for its turn, and those of younger gangs, whose turns follow.

    This requeues no other unit, since the gangs are likely to take the same capacity again.
    """
    cluster, gangs = backlog.cluster, backlog.gangs
    if unit.key not in gangs.recovering:
        return
    keys = gangs.recovering[gangs.recovering.index(unit.key) :]
    with cluster.trial():
        for key in keys:
            for placeholder in gangs.placeholders.get(key, ()):
                cluster.remove(placeholder.pod.uid)
    backlog.queue.requeue_for(map(another_turn, keys))


def keep_placeholders(backlog: Backlog, unit: Unit) -> None:
    """Give placeholders to a gang that has to wait, unless nominations keep its capacity."""
    cluster, gangs = backlog.cluster, backlog.gangs
    gang, kept = gangs.of(unit), []
    if unit.key in gangs.recovering and not any(map(cluster.nomination, gang.waiting)):
        absent = gangs.absent(gang, gangs.candidates(gang), unit.need)
        with cluster.trial():
            kept = placeholders.keep(cluster, gang, absent)
    gangs.set_placeholders(unit.key, kept)
