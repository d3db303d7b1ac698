"""Recheck the nominations of a pod or a gang while its victims terminate."""

from collections.abc import Sequence

from podyard.model.pod import Pod
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.gangs import gang_preemption
from podyard.scheduler.search.gangs.first_fit import Places
from podyard.scheduler.search.victims import nominations
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.unschedulable import Unschedulable


def recheck(cluster: Cluster, unit: Unit, nominated: Sequence[Pod]) -> Places | Unschedulable:
    """Return places if the unit fits now, or `Unschedulable` while its victims terminate.

    Return no places if it would not fit even then.
    """
    if unit.gang:
        return gang_preemption.review(cluster, nominated, unit.pods, unit.need)
    found = nominations.review(cluster, cluster.allocations[unit.key], unit.pods[0])
    return [(unit.pods[0], found)] if isinstance(found, str) else found or []
