"""Describes an export of the daily totals. Every later release must read it."""

from datetime import date
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from podyard.model.usage import Account, Entry, Ledger, Totals

_Name = Annotated[str, Meta(max_length=300)]
_Count = Annotated[int, Meta(ge=0, le=2**40)]
_Seconds = dict[_Name, Annotated[float, Meta(ge=0, le=1e30)]]


class ExportedEntry(
    msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """What one account used on one day, with a name for each figure."""

    day: date
    ledger: _Name
    early: bool = False
    share: _Name
    namespace: _Name
    user: _Name = ""
    seconds: _Seconds = field(default_factory=dict)
    jobs: _Count = 0
    waits: dict[_Count, _Count] = field(default_factory=dict)
    failed: _Count = 0
    lost_seconds: _Seconds = field(default_factory=dict)
    uncertain_seconds: _Seconds = field(default_factory=dict)

    @classmethod
    def of(cls, day: str, entry: Entry) -> "ExportedEntry":
        """Return a stored entry as it is exported."""
        account, totals = entry.account, entry.totals
        return cls(
            day=date.fromisoformat(day),
            ledger=entry.ledger,
            early=entry.early,
            share=account.share,
            namespace=account.namespace,
            user=account.user,
            seconds={resource: each for resource, each in totals.used.items() if each > 0},
            jobs=totals.jobs,
            waits=totals.waits,
            failed=max(totals.failed, 0),
            lost_seconds=totals.lost,
            uncertain_seconds=totals.uncertain,
        )

    @property
    def account(self) -> Account:
        """Return who pays."""
        return Account(self.share, self.namespace, self.user)

    @property
    def totals(self) -> Totals:
        """Return the figures as they are stored."""
        lost, uncertain = self.lost_seconds, self.uncertain_seconds
        return Totals(self.seconds, self.jobs, self.waits, self.failed, lost, uncertain)


class Export(msgspec.Struct, rename="camel", gc=False):
    """A whole export, or one page of it."""

    format: Literal["podyard-usage/1"]
    ledgers: list[Ledger]
    entries: list[ExportedEntry]
    next: str | None = None  # set on every page but the last

    def __post_init__(self) -> None:
        known = {ledger.id for ledger in self.ledgers}
        if stray := next((each for each in self.entries if each.ledger not in known), None):
            raise ValueError(f"an entry of {stray.day} names a ledger that is not listed")
        for ledger in self.ledgers:
            if any(start > end for start, end in (*ledger.gaps, (ledger.since, ledger.until))):
                raise ValueError("a ledger, or a gap in it, ends before it begins")
