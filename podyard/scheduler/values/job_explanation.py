"""Why a whole job waits, in the form that the API sends."""

from podyard.model.meta import Wire


class Blocker(Wire, frozen=True):
    """A running job that has some of the room that a waiting one needs."""

    job: str  # namespace/name
    holds: str  # in words, such as "20 GPUs"
    until: str | None  # by its time limits


class JobExplanation(Wire, frozen=True):
    """Why a job's waiting pods wait, and what would start them."""

    reason: str
    message: str
    facts: tuple[str, ...] = ()
    waits_for: tuple[Blocker, ...] = ()
    changes: tuple[str, ...] = ()  # each one alone would start it now
