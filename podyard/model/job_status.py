"""Describes a job as users see it.

The JSON is both the API's reply and what Redis keeps, so a field can be added, with a default, but
never renamed or given another meaning.
"""

from msgspec import field

from podyard.model.meta import Wire
from podyard.model.outcome import FAILED, SUCCEEDED, PodOutcome

WAITING, HELD, RUNNING, CANCELLED = "waiting", "held", "running", "cancelled"
LIVE_STATES = (WAITING, HELD, RUNNING)
ENDED_STATES = (SUCCEEDED, FAILED, CANCELLED)


class PodCounts(Wire, frozen=True):
    """How many of a job's pods are in each state. A bound pod counts as running."""

    waiting: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class JobStatus(Wire, frozen=True, kw_only=True):
    """One row of `podyard jobs`."""

    namespace: str
    name: str
    kind: str
    uid: str = ""  # it tells this job from others that have had its name
    share: str = ""
    user: str | None = None
    state: str
    pods: PodCounts = PodCounts()
    requests: dict[str, str] = field(default_factory=dict)  # of all the pods that it has at once
    priority: int = 0
    nice: int = 0
    position: int | None = None
    reason: str | None = None  # one word for why it waits, or why it failed
    why: str | None = None  # the same in a few words, for people
    time_limit: str | None = None
    submitted: str
    started: str | None = None
    ended: str | None = None
    estimated_start: str | None = None
    expected_end: str | None = None  # when its running pods reach their time limits
    nodes: str = ""  # folded, as in gpu-[1-3]


class Member(Wire, frozen=True, kw_only=True):
    """One pod of a job."""

    name: str
    uid: str
    rank: int | None = None
    role: str | None = None
    state: str  # one of a job's, or "evicted"
    node: str | None = None
    started: str | None = None
    ended: str | None = None
    reason: str | None = None
    exit_code: int | None = None


class JobEvent(Wire, frozen=True):
    """Something that happened to some of a job's pods at about the same time."""

    time: str
    type: str  # started, evicted, failed, held, released, suspended or resumed
    pods: int = 0
    reason: str | None = None
    message: str | None = None


class FirstFailure(PodOutcome, frozen=True):
    """The outcome of the member that failed before any other."""

    rank: int | None = None
    role: str | None = None


class JobRecord(Wire, frozen=True):
    """All that is kept of a job once its objects are gone."""

    job: JobStatus
    message: str | None = None  # how it ended
    events: tuple[JobEvent, ...] = ()
    members: tuple[Member, ...] = ()
    first_failure: FirstFailure | None = None
    completions: int | None = None  # how many pods must succeed, if it is a plain Job
