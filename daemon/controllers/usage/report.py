"""Adds the stored totals up into the rows of a report. Its functions block, and run in a thread."""

import itertools
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from podyard.broker.connection import Broker
from podyard.daemon.controllers.usage import ledgers
from podyard.daemon.controllers.usage.meter import accrue, spans
from podyard.history import usage
from podyard.history.usage import Sums
from podyard.model.calendar import Calendar, days_between, days_of
from podyard.model.usage import Account, Checkpoint, JobRef, Run, Seconds, Totals

Key = tuple[str, ...]


class Group(NamedTuple):
    """The sum for one row."""

    totals: Totals
    namespaces: set[str]  # from which it was summed


class Report(NamedTuple):
    """Says what to add up."""

    first: str
    last: str
    by: Sequence[str]
    wanted: Callable[[Account], bool]
    checkpoint: Checkpoint
    calendar: Calendar
    running: Sequence[Run] = ()
    of_one_user: bool = False  # `wanted` looks at the user

    @property
    def columns(self) -> list[str]:
        """Return the fields that tell one row from another."""
        named = (("namespace", "kind", "job") if each == "job" else (each,) for each in self.by)
        return list(dict.fromkeys(itertools.chain(*named)))

    def period(self, day: str) -> str:
        """Return as much of a day's date as the rows tell apart."""
        return day if "day" in self.by else day[:7] if "month" in self.by else ""


def add_up(broker: Broker, report: Report) -> dict[Key, Group]:
    """Return the sums, by the values of the report's columns."""
    groups: dict[Key, Group] = {}
    columns = report.columns

    def key_of(period: str, account: Account, kind: str = "", job: str = "") -> Key:
        values = {"day": period, "month": period[:7], "kind": kind, "job": job}
        return tuple([values[c] if c in values else getattr(account, c) for c in columns])

    def enter(key: Key, account: Account, totals: Totals) -> None:
        """Add to a row. It may keep the totals, and add others to them."""
        if group := groups.get(key):
            group.totals.add(totals)
            group.namespaces.add(account.namespace)
        else:
            groups[key] = Group(totals, {account.namespace})

    of_jobs = defaultdict[tuple[str, Account], Totals](Totals)  # by period and account
    if "job" in report.by:
        for period, job, totals in _of_jobs(broker, report):
            of_jobs[period, job.account].add(totals)
            enter(key_of(period, job.account, job.kind, job.name), job.account, totals)
    # What the figures of single jobs no longer explain gets a row with no job.
    for period, sums in _of_accounts(broker, report):
        for account, totals in sums.items():
            explained = of_jobs.get((period, account))
            left = totals.beyond(explained) if explained else totals
            if left.used or left.jobs or left.failed or left.uncertain:
                enter(key_of(period, account), account, left)
    return groups


def figures(totals: Totals) -> dict[str, Any]:
    """Return totals as the API shows them."""
    lost, waits = _hours(totals.lost), sorted(totals.waits)
    so_far = list(itertools.accumulate(map(totals.waits.__getitem__, waits)))

    def percentile(part: float) -> int | None:
        """Return the shortest wait that at least this part of the jobs did not exceed."""
        return waits[bisect_left(so_far, math.ceil(part * so_far[-1]))] if waits else None

    return {
        "hours": _hours(totals.used),
        "jobs": totals.jobs,
        "failed": totals.failed,
        "preemptedHours": lost.get("pods", 0.0),
        "lostHours": lost,
        "uncertainHours": _hours(totals.uncertain),
        "medianWait": percentile(0.5),
        "p95Wait": percentile(0.95),
    }


def sum_up_past(broker: Broker, checkpoint: Checkpoint, today: str) -> None:
    """Store sums of the days and months that are over, so that a report reads few entries."""
    days = days_between(checkpoint.first_day, today)
    add_up_users = partial(_over_users, broker, checkpoint)
    usage.keep_day_sums(broker, checkpoint.revision, days[:-1], add_up_users)
    for month in sorted({day[:7] for day in days})[:-1]:
        add_up_days = partial(_of_days, broker, checkpoint, days_of(month))
        usage.keep_month(broker, checkpoint.revision, month, add_up_days)


def _of_accounts(broker: Broker, report: Report) -> Iterator[tuple[str, Sums]]:
    """Yield each period with its totals by account, so that only one is in memory at a time."""
    days = days_between(report.first, report.last)
    for period, some in itertools.groupby(days, key=report.period):
        sums: Sums = {}
        for month, group in itertools.groupby(some, key=lambda day: day[:7]):
            for found in _of_month(broker, report, month, list(group)):
                _add_to(sums, found.items())
        yield period, {account: each for account, each in sums.items() if report.wanted(account)}


def _of_month(broker: Broker, report: Report, month: str, days: list[str]) -> Iterator[Sums]:
    """Yield totals that add up to these days of a month, from the fewest entries that will do."""
    if days == days_of(month) and (found := usage.read_month(broker, month)) is not None:
        yield found
    elif report.of_one_user or "user" in report.by or "job" in report.by:
        yield _of_days(broker, report.checkpoint, days)
    else:
        stored = dict(zip(days, usage.read_day_sums(broker, days), strict=True))
        yield from filter(None, stored.values())
        missing = [day for day, sums in stored.items() if sums is None]
        yield from _over_users(broker, report.checkpoint, missing).values()


def _over_users(broker: Broker, checkpoint: Checkpoint, days: Sequence[str]) -> dict[str, Sums]:
    """Return each day's totals by share and namespace, as if no pod had named a user."""
    known = {each.id: each for each in checkpoint.ledgers}
    sums: dict[str, Sums] = {day: {} for day in days}
    for day, entries in usage.read_days(broker, days):
        own = ledgers.counted_once(entries, known)
        _add_to(sums[day], [(Account(a.share, a.namespace, ""), totals) for a, totals in own])
    return sums


def _of_days(broker: Broker, checkpoint: Checkpoint, days: Sequence[str]) -> Sums:
    known = {each.id: each for each in checkpoint.ledgers}
    sums: Sums = {}
    for _, entries in usage.read_days(broker, days):
        _add_to(sums, list(ledgers.counted_once(entries, known)))
    return sums


def _add_to(sums: Sums, more: Iterable[tuple[Account, Totals]]) -> None:
    for account, totals in more:
        if (so_far := sums.setdefault(account, totals)) is not totals:
            so_far.add(totals)


def _of_jobs(broker: Broker, report: Report) -> Iterator[tuple[str, JobRef, Totals]]:
    """Yield what is stored of single jobs, and then what their running pods have used."""
    parts = [part for part in usage.job_sizes(broker) if report.first <= part[0] <= report.last]
    for day, entry in usage.read_jobs(broker, parts):
        if report.wanted(entry.job.account):
            yield report.period(day), entry.job, entry.totals
    calendar = report.calendar
    first, last = calendar.bounds(report.first)[0], calendar.bounds(report.last)[1]
    for run in report.running:
        if report.wanted(run.job.account):
            for amounts, start, end in spans(run, report.checkpoint.ledger.until):
                days = calendar.split(max(start, first), min(end, last))
                for period, some in itertools.groupby(days, key=lambda day: report.period(day[0])):
                    totals = Totals()
                    accrue(totals.used, amounts, sum(seconds for _, seconds in some))
                    yield period, run.job, totals


def _hours(figure: Seconds) -> dict[str, float]:
    hours = ((resource, round(seconds / 3600, 6)) for resource, seconds in sorted(figure.items()))
    return {resource: each for resource, each in hours if each > 0}
