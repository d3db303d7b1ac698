"""The results that `podyard.client` returns. Each has a route's fields, in snake case."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, TypeVar, get_args, get_origin

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Check:
    """The answer to a check."""

    verdict: Literal["now", "later", "never"]
    ephemeral: bool
    error: str | None = None
    reasons: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    estimated_start: str | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a pod ended, or why it is stuck."""

    outcome: Literal["succeeded", "failed", "deleted", "stuck", "delegated"]
    namespace: str
    name: str
    uid: str
    time: str
    node: str | None = None
    exit_code: int | None = None
    reason: str | None = None
    message: str | None = None
    container: str | None = None
    logs: str | None = None
    logs_error: str | None = None
    delegated_to: str | None = None


@dataclass(frozen=True, kw_only=True)
class Notice:
    """One entry in the daemon's stream of errors, unschedulable pods, bad pods and bad nodes."""

    id: str
    time: str
    kind: str
    reason: str
    message: str
    namespace: str | None = None
    name: str | None = None
    uid: str | None = None
    node: str | None = None


@dataclass(frozen=True, kw_only=True)
class PodCounts:
    """How many of a job's pods are in each state."""

    waiting: int
    running: int
    succeeded: int
    failed: int


@dataclass(frozen=True, kw_only=True)
class Job:
    """What a person submitted: the topmost owner of some pods, a gang, or a lone pod."""

    namespace: str
    name: str
    kind: str
    uid: str
    share: str
    user: str | None
    state: Literal["waiting", "held", "running", "succeeded", "failed", "cancelled"]
    pods: PodCounts
    requests: dict[str, str]
    priority: int
    nice: int
    position: int | None
    reason: str | None
    why: str | None
    time_limit: str | None
    submitted: str
    started: str | None
    ended: str | None
    estimated_start: str | None
    expected_end: str | None
    nodes: str


@dataclass(frozen=True, kw_only=True)
class Member:
    """One pod of a job."""

    name: str
    uid: str
    rank: int | None
    role: str | None
    state: str
    node: str | None
    started: str | None
    ended: str | None
    reason: str | None
    exit_code: int | None


@dataclass(frozen=True, kw_only=True)
class JobEvent:
    """A start, an eviction or the like."""

    time: str
    type: str
    pods: int
    reason: str | None
    message: str | None


@dataclass(frozen=True, kw_only=True)
class Blocker:
    """A running job that has some of the room that a waiting one needs."""

    job: str
    holds: str
    until: str | None


@dataclass(frozen=True, kw_only=True)
class FirstFailure(Outcome):
    """The outcome of the member of a job that failed before any other."""

    rank: int | None = None
    role: str | None = None


@dataclass(frozen=True, kw_only=True)
class JobDetail(Job):
    """A job with its pods, its events, and why it waits or failed."""

    message: str | None
    facts: list[str]
    waits_for: list[Blocker]
    changes: list[str]
    ahead: list[str]
    first_failure: FirstFailure | None
    events: list[JobEvent]
    members: list[Member]


@dataclass(frozen=True, kw_only=True)
class Ahead:
    """The waiting pods that are tried before one."""

    count: int
    first: list[str]


@dataclass(frozen=True, kw_only=True)
class Advice:
    """A change that would let a pod start, and where, unless it is for a whole gang."""

    change: str
    node: str | None


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why a pod waits, or what has become of it."""

    namespace: str
    name: str
    waiting: bool
    reason: str
    message: str
    node: str | None
    facts: list[str]
    ahead: Ahead
    changes: list[Advice]
    estimated_start: str | None


@dataclass(frozen=True, kw_only=True)
class Window:
    """A maintenance window."""

    start: str
    end: str


@dataclass(frozen=True, kw_only=True)
class Node:
    """What a node has, what is in use on it, and what is planned for it."""

    name: str
    state: str
    allocatable: dict[str, str]
    used: dict[str, str]
    reserved_for: str | None
    free_at: str | None
    maintenance: list[Window]


@dataclass(frozen=True, kw_only=True)
class Share:
    """What a share is owed, holds and waits for."""

    name: str
    parent: str | None
    weight: float
    guarantee: dict[str, str]
    caps: dict[str, str]
    used: dict[str, str]
    borrowed: dict[str, str]
    waiting: dict[str, str]
    past_use: float


@dataclass(frozen=True, kw_only=True)
class UsageRow:
    """What was used. Of the first fields, only those that the report is grouped by are set."""

    share: str | None = None
    namespace: str | None = None
    user: str | None = None
    kind: str | None = None
    job: str | None = None
    day: str | None = None
    month: str | None = None
    hours: dict[str, float]
    jobs: int
    failed: int
    preempted_hours: float
    lost_hours: dict[str, float]
    uncertain_hours: dict[str, float]
    median_wait: int | None
    p95_wait: int | None


@dataclass(frozen=True, kw_only=True)
class Usage:
    """A report of usage. Unless it is `complete`, the figures may be short."""

    first: str
    last: str
    time_zone: str
    rows: list[UsageRow]
    total: UsageRow
    complete: bool
    complete_from: str | None
    warnings: list[str]


def typed(kind: type[T], reply: Mapping[str, Any]) -> T:
    """Build a result from a reply, leaving out any field that a later daemon has added."""
    named = {re.sub("[A-Z]", r"_\g<0>", key).lower(): value for key, value in reply.items()}
    known = (each for each in fields(kind) if each.name in named)  # type: ignore[arg-type]
    return kind(**{each.name: _nested(each.type, named[each.name]) for each in known})


def _nested(hint: Any, value: Any) -> Any:
    inner = next(filter(is_dataclass, (hint, *get_args(hint))), None)
    if not isinstance(inner, type) or value is None:
        return value
    return (
        [typed(inner, each) for each in value] if get_origin(hint) is list else typed(inner, value)
    )
