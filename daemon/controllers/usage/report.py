"""Adds the stored totals up into the rows of a report. Its functions block, and run in a thread."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from podyard.broker.connection import Broker
from podyard.daemon.controllers.usage import ledgers
from podyard.daemon.controllers.usage.meter import accrue, spans
from podyard.history import usage
from podyard.model.calendar import Calendar, days_between, days_of
from podyard.model.usage import Account, Checkpoint, JobRef, Run, Seconds, Totals

Key = tuple[str, ...]

_Sums = defaultdict[tuple[str, Account], Totals]  # by period and account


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
    groups: defaultdict[Key, Group] = defaultdict(lambda: Group(Totals(), set()))
    columns = report.columns

    def key_of(period: str, account: Account, kind: str = "", job: str = "") -> Key:
        values = {"day": period, "month": period[:7], "kind": kind, "job": job}
        return tuple([values[c] if c in values else getattr(account, c) for c in columns])

    def enter(key: Key, account: Account, totals: Totals) -> None:
        group = groups[key]
        group.totals.add(totals)
        group.namespaces.add(account.namespace)

    of_jobs: _Sums = defaultdict(Totals)
    if "job" in report.by:
        for period, job, totals in _of_jobs(broker, report):
            enter(key_of(period, job.account, job.kind, job.name), job.account, totals)
            of_jobs[period, job.account].add(totals)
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
    lost = _hours(totals.lost)
    return {
        "hours": _hours(totals.used),
        "jobs": totals.jobs,
        "failed": totals.failed,
        "preemptedHours": lost.get("pods", 0.0),
        "lostHours": lost,
        "uncertainHours": _hours(totals.uncertain),
        "medianWait": _percentile(totals.waits, 0.5),
        "p95Wait": _percentile(totals.waits, 0.95),
    }


def sum_up_months(broker: Broker, checkpoint: Checkpoint, today: str) -> None:
    """Store the sums of the months that are over, so that a report need not read their days."""
    for month in sorted({day[:7] for day in days_between(checkpoint.first_day, today)})[:-1]:
        add_up_days = partial(_of_days, broker, checkpoint, days_of(month))
        usage.keep_month(broker, checkpoint.revision, month, add_up_days)


def _of_accounts(broker: Broker, report: Report) -> Iterator[tuple[str, dict[Account, Totals]]]:
    """Yield each period with its totals by account, so that only one is in memory at a time."""
    days = days_between(report.first, report.last)
    for period, some in itertools.groupby(days, key=report.period):
        sums: dict[Account, Totals] = {}
        for month, group in itertools.groupby(some, key=lambda day: day[:7]):
            part = list(group)
            found = usage.read_month(broker, month) if part == days_of(month) else None
            if found is None:
                found = _of_days(broker, report.checkpoint, part)
            _add_to(sums, found.items())
        yield period, {account: each for account, each in sums.items() if report.wanted(account)}


def _of_days(broker: Broker, checkpoint: Checkpoint, days: Sequence[str]) -> dict[Account, Totals]:
    known = {each.id: each for each in checkpoint.ledgers}
    sums: dict[Account, Totals] = {}
    for _, entries in usage.read_days(broker, days):
        _add_to(sums, list(ledgers.counted_once(entries, known)))
    return sums


def _add_to(sums: dict[Account, Totals], more: Iterable[tuple[Account, Totals]]) -> None:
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


def _percentile(waits: dict[int, int], part: float) -> int | None:
    """Return the shortest wait that at least this part of the jobs did not exceed."""
    left = math.ceil(part * sum(waits.values()))
    for wait, count in sorted(waits.items()):
        if (left := left - count) <= 0:
            return wait
    return None
