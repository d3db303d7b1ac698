"""The facade of a copy of the cluster's state, which answers checks away from the leader."""

from collections.abc import Callable

from podyard.scheduler.queries.check import feasibility
from podyard.scheduler.queries.check.effort import MAX_STEPS, MeteredCluster, TooMuchWork, steps_for
from podyard.scheduler.queries.nodes import NodeQueries
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.state import journal
from podyard.scheduler.values.feasibility import Feasibility
from podyard.scheduler.values.journal import JournalPage
from podyard.scheduler.values.question import Question
from podyard.settings.schema import Settings

_HEAVY_STEPS = 64


class SchedulerReplica:
    """A cluster that is built from the leader's journal. Only one thread may use it at a time."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._cluster = MeteredCluster(settings)
        self.capacity = NodeQueries(self._cluster)

    def replay(self, page: JournalPage) -> None:
        """Apply the journal's next page."""
        journal.replay(self._cluster, page)

    def snapshot(self) -> list[JournalPage]:
        """Return pages that make a new replica like this one. Any thread may use them."""
        return journal.snapshot(self._cluster)

    def check(self, question: Question, now: float, on_step: Callable[[], None]) -> Feasibility:
        """Answer the question, and leave the replica as it was. Raises BadInput.

        `on_step` is called as the work goes on, and may raise to stop it.
        """
        self._cluster.now = now
        with self._cluster.metering(on_step):
            return feasibility.answer(self._cluster, question)


def require_affordable(question: Question) -> None:
    """Raise TooMuchWork, a kind of BadInput, if the question is sure to exceed a check's steps."""
    placed_singly = (batch for batch in question.batches if entangled(batch.pod))
    if sum(batch.copies * steps_for(batch.pod) for batch in placed_singly) > MAX_STEPS:
        raise TooMuchWork


def has_heavy_pod(question: Question) -> bool:
    """Return whether a pod has so many terms that they would push all others out of the caches."""
    return any(steps_for(batch.pod) > _HEAVY_STEPS for batch in question.batches)
