"""The running jobs whose ends would make room for a waiting one. The cluster is left unchanged."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.queries.explain.demand import Start
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.time_limits import UNKNOWN, expected_end, is_permanent, may_end
from podyard.scheduler.values.amounts import in_words
from podyard.scheduler.values.explanation import as_date
from podyard.scheduler.values.job_explanation import Blocker
from podyard.scheduler.values.steps import Steps
from podyard.text import counted

_MOST_PODS = 1000  # that one step takes off their nodes
_MOST_SPARED = 16
_UNRESERVED = Scope(reservations=False)


def blockers(
    cluster: Cluster, start: Start, usable: Mask, scarce: str
) -> Steps[tuple[Blocker, ...]]:
    """Find the jobs that end soonest and together free enough, without any that need not end."""
    own, jobs = start.pods[0].workload.uid, defaultdict(list)
    for pod in _occupants(cluster, start, usable, scarce):
        if pod.workload.uid != own:
            jobs[pod.namespace, pod.workload.uid].append(pod)

    def end_of(pods: Sequence[Pod]) -> float:
        return max(expected_end(cluster, pod) for pod in pods)

    def enough(ending: Sequence[list[Pod]]) -> bool:
        return start.fits(cluster, _UNRESERVED, (pod.uid for pods in ending for pod in pods))

    ending = sorted(jobs.values(), key=lambda pods: (end_of(pods), not may_end(pods[0])))
    yield
    if not enough(ending):
        return ()
    low = 0
    while low < len(ending):
        yield
        middle = (low + len(ending)) // 2
        low, ending = (low, ending[:middle]) if enough(ending[:middle]) else (middle + 1, ending)
    ending = [pods for pods in ending if _held(pods, scarce) or len(ending) <= _MOST_SPARED]
    for job in ending[-2::-1] if len(ending) <= _MOST_SPARED else ():
        yield
        fewer = [other for other in ending if other is not job]
        ending = fewer if enough(fewer) else ending
    return tuple(
        Blocker(
            f"{pods[0].namespace}/{pods[0].workload.name}",
            in_words(scarce, held) if (held := _held(pods, scarce)) else counted(len(pods), "pod"),
            None if (end := end_of(pods)) == UNKNOWN else as_date(end),
        )
        for pods in ending
    )


def _held(pods: Sequence[Pod], resource: str) -> int:
    return sum(amount for pod in pods for name, amount in pod.shape.requests if name == resource)


def _occupants(cluster: Cluster, start: Start, usable: Mask, scarce: str) -> Iterator[Pod]:
    """Yield the pods on the nodes that are reserved for it, and then on those with most free."""
    table, reservation = cluster.table, cluster.reservations.of(start.pods[0].uid)
    own = reservation.nodes if reservation else frozenset()
    left = _MOST_PODS
    for row in np.lexsort((-table.free(scarce), ~table.names().among(own), ~usable))[
        : usable.sum()
    ]:
        pods = cluster.occupants.get(table.nodes[row].name, {}).values()
        if (left := left - len(pods)) < 0:
            return
        yield from (pod for pod in pods if not is_permanent(pod))
