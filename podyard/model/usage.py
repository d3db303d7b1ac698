"""Describes the accounts of what was used, as Redis keeps them.

Every later release must read these. A field can be added at the end, with a default, but never
moved or given another meaning. Times are whole Unix seconds.
"""

from typing import Annotated

import msgspec
from msgspec import Meta, field

from podyard.model.meta import Wire
from podyard.model.requests import Amounts
from podyard.model.resources import is_bytes

Seconds = dict[str, float]  # by resource: core-seconds, GiB-seconds, or seconds of one unit
_Time = Annotated[int, Meta(ge=0, le=2**34)]


class Account(Wire, frozen=True, array_like=True, cache_hash=True):
    """Who pays."""

    share: str
    namespace: str
    user: str  # empty if the pod names none


class Totals(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Figures that can be added up over days and accounts."""

    used: Seconds = field(default_factory=dict)
    jobs: int = 0  # that started
    waits: dict[int, int] = field(default_factory=dict)  # how many of them waited so many seconds
    failed: int = 0
    lost: Seconds = field(default_factory=dict)  # the part of `used` that ended in an eviction
    uncertain: Seconds = field(default_factory=dict)  # what may have been used besides

    def add(self, other: "Totals") -> None:
        """Add other figures to these."""
        self.jobs += other.jobs
        self.failed += other.failed
        used, waits = self.used, self.waits
        for resource, seconds in other.used.items():
            used[resource] = used.get(resource, 0) + seconds
        for wait, count in other.waits.items():
            waits[wait] = waits.get(wait, 0) + count
        if other.lost or other.uncertain:
            for mine, theirs in ((self.lost, other.lost), (self.uncertain, other.uncertain)):
                for resource, seconds in theirs.items():
                    mine[resource] = mine.get(resource, 0) + seconds

    def beyond(self, other: "Totals") -> "Totals":
        """Return the amount by which each of these figures exceeds the other's."""
        return Totals(
            used=_excess(self.used, other.used),
            jobs=max(self.jobs - other.jobs, 0),
            waits={w: n for w in self.waits if (n := self.waits[w] - other.waits.get(w, 0)) > 0},
            failed=max(self.failed - other.failed, 0),
            lost=_excess(self.lost, other.lost),
            uncertain=_excess(self.uncertain, other.uncertain),
        )


class Entry(Wire, frozen=True, array_like=True):
    """What one ledger holds for one account on one day."""

    ledger: str
    early: bool  # from before the ledger began, as far as the pods that were left could tell
    account: Account
    totals: Totals


class JobRef(Wire, frozen=True, array_like=True, cache_hash=True):
    """A job, and who pays for it."""

    account: Account
    kind: str
    name: str


class JobEntry(Wire, frozen=True, array_like=True):
    """A part of what one job used on one day."""

    job: JobRef
    totals: Totals


class Ledger(Wire, frozen=True):
    """One unbroken count. A Redis that is new, or that has lost its data, begins another."""

    id: str
    origin: str  # the cluster's UID and the scheduler's name
    since: _Time
    until: _Time  # running pods are charged up to here
    zones: tuple[tuple[_Time, str], ...] = ()  # from when its days were cut in which time zone
    gaps: tuple[tuple[_Time, _Time], ...] = ()  # in which a pod may have come and gone unseen


class Checkpoint(Wire, frozen=True):
    """Says what the totals include. It changes in the same transaction as they do."""

    revision: str  # random, and new with each write
    ledger: Ledger
    version: int = 0  # every change to a pod up to this resourceVersion is counted
    newest: int = 0  # the last of those changes; a bookmark does not move it
    first_day: str = ""  # none before it is stored
    imported: tuple[Ledger, ...] = ()

    @property
    def ledgers(self) -> tuple[Ledger, ...]:
        """Return its own ledger, and then the imported ones."""
        return self.ledger, *self.imported


class Run(Wire, frozen=True, array_like=True):
    """A pod that is being charged."""

    job: JobRef
    job_key: str  # empty for a lone pod
    sizes: tuple[tuple[int, Amounts], ...]  # what it has requested since when, from its bind on


class StartedJob(Wire, frozen=True, array_like=True):
    """A job that has been counted, and that may yet get more pods."""

    job: JobRef
    last_end: int = 0  # of its pods
    failed: bool = False  # until it is closed, this is about the pod that ended last
    closed: bool = False  # its result has been counted


def in_units(resource: str, amount: float) -> float:
    """Return an amount as usage counts it: in cores, in GiB, or as it is."""
    return amount / (1000 if resource == "cpu" else 2**30 if is_bytes(resource) else 1)


def rounded_wait(seconds: int) -> int:
    """Return a wait with two significant digits, so that a day has few different ones."""
    return int(float(f"{max(seconds, 0):.2g}"))


def _excess(mine: Seconds, theirs: Seconds) -> Seconds:
    excess = ((key, value - theirs.get(key, 0)) for key, value in mine.items())
    # The margin is for what rounding leaves of two sums of the same charges.
    return {key: left for key, left in excess if left > 1e-3 + 1e-12 * mine[key]}
