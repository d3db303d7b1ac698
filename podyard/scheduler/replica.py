"""The facade of a copy of the cluster's state, which answers checks away from the leader."""

from podyard.scheduler.queries.check.effort import MAX_STEPS, TooMuchWork, steps_for
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.values.question import Question


def require_affordable(question: Question) -> None:
    """Raise TooMuchWork, a kind of BadInput, if the question is sure to exceed a check's steps."""
    placed_singly = (batch for batch in question.batches if entangled(batch.pod))
    if sum(batch.copies * steps_for(batch.pod) for batch in placed_singly) > MAX_STEPS:
        raise TooMuchWork
