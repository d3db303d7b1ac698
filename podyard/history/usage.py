"""Stores the daily totals of use, with the checkpoint that says what they include.

A write is one transaction, which applies only on top of the checkpoint that it was worked out from.
So nothing is counted twice, whoever writes and however often.

Every later release must read these keys. docs/stored-data.md describes them.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from redis import WatchError

from podyard.broker.connection import Broker
from podyard.broker.ledger import parse
from podyard.model.calendar import days_between, days_of
from podyard.model.usage import (
    Account,
    Checkpoint,
    Entry,
    JobEntry,
    JobRef,
    Run,
    StartedJob,
    Totals,
)

T = TypeVar("T")
Sums = dict[Account, Totals]

_CHECKPOINT, _PODS, _STARTED, _SIZES, _SUMS = (
    f"usage:{name}" for name in ("checkpoint", "pods", "started", "sizes", "sums")
)
_COUNTED = b"counted"  # in place of the run of a pod that has ended but still exists
_KEY_BYTES = 200  # what Redis spends on a key, and on its field in the sizes
_KEYS_AT_ONCE = 32
# One long string costs the client far less than a reply of many short ones.
_READ_DAY = "return table.concat(redis.call('HVALS', KEYS[1]), '\\n')"


class Slot(NamedTuple):
    """Says where some totals belong."""

    day: str
    ledger: str
    early: bool
    account: Account


@dataclass
class Changes:
    """What one transaction writes."""

    added: defaultdict[Slot, Totals] = field(default_factory=lambda: defaultdict(Totals))
    at_least: dict[Slot, Totals] = field(default_factory=dict)  # what an import brings
    by_job: defaultdict[tuple[str, JobRef], Totals] = field(
        default_factory=lambda: defaultdict(Totals)
    )
    runs: dict[str, Run | None] = field(default_factory=dict)  # None: the pod has ended
    deleted: set[str] = field(default_factory=set)  # the UIDs of pods
    started: dict[str, StartedJob | None] = field(default_factory=dict)  # None drops it
    expired: Sequence[str] = ()  # days


class Stored(NamedTuple):
    """What a leader needs to go on counting."""

    checkpoint: Checkpoint | None
    runs: dict[str, Run | None]  # by UID; None for a pod that has ended
    started: dict[str, StartedJob]


def load(broker: Broker) -> Stored:
    """Return the checkpoint, and the pods and jobs that it knows."""
    client = broker.client
    # If another leader writes meanwhile, this checkpoint is stale, and no write on it will apply.
    checkpoint = parse(client.get(broker.key(_CHECKPOINT)) or b"", Checkpoint)
    pods, jobs = (client.hscan_iter(broker.key(key), count=2000) for key in (_PODS, _STARTED))
    known: dict[Any, Any] = {}

    def one_copy(value: T) -> T:
        first: T = known.setdefault(value, value)
        return first

    def run_in(text: bytes) -> Run | None:
        if not (run := parse(text, Run)):
            return None
        job = one_copy(JobRef(one_copy(run.job.account), one_copy(run.job.kind), run.job.name))
        sizes = tuple([(since, one_copy(amounts)) for since, amounts in run.sizes])
        return one_copy(Run(job, one_copy(run.job_key), sizes))

    runs = {uid.decode(errors="replace"): run_in(text) for uid, text in pods}
    started = {key.decode(errors="replace"): parse(text, StartedJob) for key, text in jobs}
    return Stored(checkpoint, runs, {key: job for key, job in started.items() if job})


def commit(broker: Broker, after: str | None, checkpoint: Checkpoint, changes: Changes) -> bool:
    """Write the changes if `after` is the stored revision, and return whether they are stored.

    It is safe to repeat when the reply was lost.
    """
    key = broker.key(_CHECKPOINT)
    while True:
        with broker.client.pipeline() as pipe:
            pipe.watch(key)
            found = parse(pipe.get(key) or b"", Checkpoint)
            if (revision := found.revision if found else None) != after:
                return revision == checkpoint.revision
            days = _new_entries(broker, changes)
            pipe.multi()
            for day, entries in days.items():
                pipe.hset(_day_key(broker, day), mapping=entries)
            for day in changes.expired:
                pipe.unlink(_day_key(broker, day))
            for month in {day[:7] for day in (*days, *changes.expired)}:
                pipe.unlink(_month_key(broker, month))
            _update(pipe, broker.key(_SUMS), dict.fromkeys((*days, *changes.expired)))
            _append_jobs(broker, pipe, changes.by_job)
            runs = {uid: _encode(run) if run else _COUNTED for uid, run in changes.runs.items()}
            _update(pipe, broker.key(_PODS), runs | dict.fromkeys(changes.deleted))
            started = {name: _encode(job) if job else None for name, job in changes.started.items()}
            _update(pipe, broker.key(_STARTED), started)
            pipe.set(key, _encode(checkpoint))
            try:
                pipe.execute()
            except WatchError:  # the other write may be an earlier try of this one
                continue
            return True


def read_days(broker: Broker, days: Sequence[str]) -> Iterator[tuple[str, list[Entry]]]:
    """Yield each of the days that has entries, with them."""
    for at in range(0, len(days), _KEYS_AT_ONCE):
        some, pipe = days[at : at + _KEYS_AT_ONCE], broker.client.pipeline(transaction=False)
        for day in some:
            pipe.eval(_READ_DAY, 1, _day_key(broker, day))
        for day, lines in zip(some, pipe.execute(), strict=True):
            if lines:
                yield day, _parse_lines(lines, Entry)


def read_month(broker: Broker, month: str) -> Sums | None:
    """Return the sums of a month, or None if they must be worked out from its days."""
    if text := broker.client.get(_month_key(broker, month)):
        return _parse_sums(text)
    return None if broker.client.exists(*(_day_key(broker, d) for d in days_of(month))) else {}


def keep_month(broker: Broker, revision: str, month: str, add_up: Callable[[], Sums]) -> None:
    """Store the sums of a month that lacks them, unless the totals change meanwhile."""
    key = _month_key(broker, month)
    if broker.client.exists(key) or read_month(broker, month) is not None:
        return
    _write_at(broker, revision, lambda pipe: pipe.set(key, _encode(list(add_up().items()))))


def read_day_sums(broker: Broker, days: Sequence[str]) -> list[Sums | None]:
    """Return each day's sums over its users, or None where they must be worked out."""
    return [_parse_sums(text or b"") for text in broker.client.hmget(broker.key(_SUMS), days)]


def keep_day_sums(
    broker: Broker,
    revision: str,
    days: Sequence[str],
    add_up: Callable[[Sequence[str]], dict[str, Sums]],
) -> None:
    """Store those sums for the days that lack them, unless the totals change meanwhile."""
    key = broker.key(_SUMS)
    kept = set(broker.client.hkeys(key))
    missing = [day for day in days if day.encode() not in kept]

    def write(some: Sequence[str], pipe: Any) -> None:
        _update(pipe, key, {day: _encode(list(s.items())) for day, s in add_up(some).items()})

    for at in range(0, len(missing), _KEYS_AT_ONCE):
        some = missing[at : at + _KEYS_AT_ONCE]
        if broker.client.exists(*(_day_key(broker, day) for day in some)):
            _write_at(broker, revision, partial(write, some))


def _write_at(broker: Broker, revision: str, write: Callable[[Any], object]) -> None:
    """Work out and make a write, which applies only if the totals stay at this revision."""
    with broker.client.pipeline() as pipe, suppress(WatchError):
        pipe.watch(broker.key(_CHECKPOINT))
        found = parse(pipe.get(broker.key(_CHECKPOINT)) or b"", Checkpoint)
        if found and found.revision == revision:
            pipe.multi()
            write(pipe)
            pipe.execute()


def job_sizes(broker: Broker) -> dict[tuple[str, str], int]:
    """Return the bytes that the figures of single jobs take, by day and namespace."""
    found = broker.client.hscan_iter(broker.key(_SIZES), count=2000)
    split = ((name.decode(errors="replace").partition(":"), size) for name, size in found)
    return {(day, ns): int(size) + _KEY_BYTES for (day, _, ns), size in split if size.isdigit()}


def read_jobs(broker: Broker, parts: Sequence[tuple[str, str]]) -> Iterator[tuple[str, JobEntry]]:
    """Yield the entries for single jobs of these days and namespaces, each with its day."""
    for at in range(0, len(parts), _KEYS_AT_ONCE):
        some = parts[at : at + _KEYS_AT_ONCE]
        found = broker.client.mget([_jobs_key(broker, *part) for part in some])
        for (day, _), lines in zip(some, found, strict=True):
            yield from ((day, entry) for entry in _parse_lines(lines or b"", JobEntry))


def trim_jobs(broker: Broker, first_day: str, max_bytes: int) -> None:
    """Drop the old figures of single jobs. Past the size, the largest namespace loses a day."""
    sizes = job_sizes(broker)
    dropped = [part for part in sizes if part[0] < first_day]
    days: defaultdict[str, list[str]] = defaultdict(list)
    taken: Counter[str] = Counter()
    for day, namespace in sorted(sizes.keys() - dropped, reverse=True):
        days[namespace].append(day)
        taken[namespace] += sizes[day, namespace]
    excess = taken.total() - max_bytes
    while excess > 0:
        [(largest, _)] = taken.most_common(1)
        dropped.append(part := (days[largest].pop(), largest))
        taken[largest] -= sizes[part]
        excess -= sizes[part]
    if dropped:
        pipe = broker.client.pipeline()
        pipe.unlink(*(_jobs_key(broker, *part) for part in dropped))
        pipe.hdel(broker.key(_SIZES), *map(":".join, dropped))
        pipe.execute()


def days_to_drop(checkpoint: Checkpoint, first_kept: str) -> list[str]:
    """Return the days before this one that may be stored."""
    return days_between(checkpoint.first_day or first_kept, first_kept)[:-1]


def _new_entries(broker: Broker, changes: Changes) -> dict[str, dict[str, bytes]]:
    """Return the entries that change, as they are to be, by day and field."""
    slots: defaultdict[str, dict[str, Slot]] = defaultdict(dict)
    for slot in changes.added.keys() | changes.at_least.keys():
        slots[slot.day][hashlib.sha256(_encode(slot[1:])).hexdigest()[:16]] = slot
    pipe = broker.client.pipeline(transaction=False)
    for day, by_field in slots.items():
        pipe.hmget(_day_key(broker, day), list(by_field))
    days: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
    for (day, by_field), texts in zip(slots.items(), pipe.execute(), strict=True):
        for (name, slot), text in zip(by_field.items(), texts, strict=True):
            stored = parse(text, Entry) if text else None
            totals = stored.totals if stored else Totals()
            if slot in changes.added:
                totals.add(changes.added[slot])
            if slot in changes.at_least:
                totals.add(changes.at_least[slot].beyond(totals))
            days[day][name] = _encode(Entry(slot.ledger, slot.early, slot.account, _tidy(totals)))
    return days


def _append_jobs(broker: Broker, pipe: Any, by_job: Mapping[tuple[str, JobRef], Totals]) -> None:
    lines: defaultdict[tuple[str, str], bytearray] = defaultdict(bytearray)
    for (day, job), totals in by_job.items():
        lines[day, job.account.namespace] += _encode(JobEntry(job, totals)) + b"\n"
    for part, text in lines.items():
        pipe.append(_jobs_key(broker, *part), bytes(text))
        pipe.hincrby(broker.key(_SIZES), ":".join(part), len(text))


def _update(pipe: Any, key: str, values: Mapping[str, bytes | None]) -> None:
    if kept := {name: value for name, value in values.items() if value}:
        pipe.hset(key, mapping=kept)
    if gone := [name for name, value in values.items() if not value]:
        pipe.hdel(key, *gone)


def _tidy(totals: Totals) -> Totals:
    """Drop the digits and the zeros that charging and refunding leave behind."""
    rounded = ((resource, round(seconds, 6)) for resource, seconds in totals.used.items())
    totals.used = {resource: seconds for resource, seconds in rounded if seconds}
    return totals


def _parse_sums(text: bytes) -> Sums | None:
    sums = parse(text, list[tuple[Account, Totals]])
    return None if sums is None else dict(sums)


def _parse_lines(lines: bytes, kind: type[T]) -> list[T]:
    try:
        return msgspec.json.Decoder(kind).decode_lines(lines)
    except ValueError:
        return [each for line in lines.splitlines() if (each := parse(line, kind))]


def _day_key(broker: Broker, day: str) -> str:
    return broker.key(f"usage:day:{day}")


def _month_key(broker: Broker, month: str) -> str:
    return broker.key(f"usage:month:{month}")


def _jobs_key(broker: Broker, day: str, namespace: str) -> str:
    return broker.key(f"usage:jobs:{day}:{namespace}")


_encode = msgspec.json.encode
