"""Whether running pods would be moved for work that does not fit as things are, and when."""

from typing import NamedTuple

from podyard.model.duration import spell
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.demand import lacks_nodes
from podyard.scheduler.search.moves.plan import is_enough_free, search, why_barred
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.moves import Moves
from podyard.scheduler.values.steps import to_the_end
from podyard.text import counted


class Prospect(NamedTuple):
    """What moving would do for some work that is submitted now."""

    reason: str
    earliest: float  # when the settings allow the moves


def prospect(cluster: Cluster, unit: Unit) -> Prospect | None:
    """Return None unless moves would start the unit."""
    moves, settings = cluster.index(Moves), cluster.settings.defragmentation
    if not moves.marked_on or why_barred(cluster, unit):
        return None
    if not (lacks_nodes(cluster, unit) and is_enough_free(cluster, unit)):
        return None
    found = to_the_end(search(cluster, unit))
    if not (found and found.moves):
        return None
    pods = counted(len(found.moves), "movable pod")
    reason = (
        f"podyard would move {pods} to make room, once it had waited for {spell(settings.after)}"
    )
    count = min(len(found.moves) + len(cluster.forecast.moved), settings.moves_per_hour)
    return Prospect(reason, max(cluster.now + settings.after, moves.allowed_at(count)))
