"""Bounds on the work of one check or explanation, counted so that one state has one answer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from podyard.errors import BadInput
from podyard.model.pod import Pod
from podyard.scheduler.search.work import constraints
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.allocation import Allocation, AllocationKind, Grant
from podyard.settings.schema import Settings

MAX_STEPS = 100_000
_RANKED_ANEW = 10  # the steps of a pod for which every node is ranked anew


class TooMuchWork(BadInput):
    """A check would take more than MAX_STEPS."""

    def __init__(self) -> None:
        super().__init__(
            f"this takes more than the limit of {MAX_STEPS:,} steps to check; ask about fewer "
            "pods, or pods with fewer affinity terms, or use `podyard simulate --from-cluster`"
        )


def steps_for(pod: Pod) -> int:
    """Return what it costs to place the pod once. A plain pod costs 1."""
    terms = constraints(pod)
    return _RANKED_ANEW + terms if terms else len(pod.shape.requests) // 8 + 1


class MeteredCluster(Cluster):
    """A cluster that counts the allocations made on it, and so can stop any search.

    A search is stopped just before an allocation, and its transactions roll back as it unwinds.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._left = 0
        self._on_step: Callable[[], None] | None = None

    @contextmanager
    def metering(self, on_step: Callable[[], None]) -> Iterator[None]:
        """Allow MAX_STEPS. `on_step` is called as they are spent, and may raise to stop."""
        self._left, self._on_step = MAX_STEPS, on_step
        try:
            yield
        finally:
            self._on_step = None

    def spend(self, steps: int) -> None:
        """Count the steps, if metering is on. Raises TooMuchWork."""
        if self._on_step:
            self._on_step()
            if steps > self._left:
                raise TooMuchWork
            self._left -= steps

    def allocate(
        self,
        pod: Pod,
        node: str,
        kind: AllocationKind = AllocationKind.BIND,
        grants: tuple[Grant, ...] = (),
        victims: tuple[Pod, ...] = (),
        backfills: bool = False,
    ) -> Allocation:
        """Spend the pod's steps, and then allocate as usual."""
        self.spend(steps_for(pod))
        return super().allocate(pod, node, kind, grants, victims, backfills)


def spend(cluster: Cluster, steps: int) -> None:
    """Count work that makes no allocation, if the cluster is metered. Raises TooMuchWork."""
    if isinstance(cluster, MeteredCluster):
        cluster.spend(steps)
