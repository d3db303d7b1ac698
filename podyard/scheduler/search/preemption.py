"""Plan the evictions that would let a pod or a gang run. The cluster is left as it was found."""

from msgspec.structs import replace

from podyard.scheduler.filters import registry
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.forecast import without_backfill
from podyard.scheduler.search.gangs import gang_preemption
from podyard.scheduler.search.gangs.gang_preemption import Plan as Preemption
from podyard.scheduler.search.progress import Progress
from podyard.scheduler.search.victims import preemption
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.values.unschedulable import Unschedulable


def plan(
    cluster: Cluster, unit: Unit, why: Unschedulable, progress: Progress
) -> Preemption | Unschedulable | None:
    """Return places and victims for a unit that does not fit because of `why`, or why it waits.

    None means that the search needs another step.
    """
    pods = unit.pods
    if not unit.gang:
        found = preemption.plan_or_wait(cluster, pods[0], why, progress.victims)
        if isinstance(found, preemption.Plan):
            return Preemption([(pods[0], found.node)], list(found.victims))
        return found
    preemptor = next((p for p in pods if p.may_preempt and not registry.held(cluster, p)), None)
    if preemptor is None:
        return why
    if no_use := preemption.ruled_out(cluster, preemptor, why):
        return no_use
    own = preemption.Progress()
    with without_backfill(cluster):
        if whole := gang_preemption.plan(cluster, pods, unit.need, own):
            return whole
    if gang_preemption.is_given_up(own):
        why = replace(why, message=f"{why.message} {gang_preemption.GIVEN_UP}")
    return replace(
        why, requeue_on=(*why.requeue_on, Reservation, *preemption.events(cluster, pods))
    )
