"""Joins the ledgers of one Redis: its own, and those that were imported."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, product

from msgspec.structs import replace

from podyard.errors import BadInput
from podyard.history.usage import Slot
from podyard.model.calendar import Calendar
from podyard.model.usage import Account, Checkpoint, Entry, Ledger, Totals
from podyard.text import timestamp

Span = tuple[int, int]
_ByShare = dict[Account, Totals]

_MOST_GAPS = 200
_MOST_IMPORTED = 1000
_CLOCKS_DIFFER_SECONDS = 5


def with_gap(ledger: Ledger, start: int, end: int) -> Ledger:
    """Return the ledger with one more gap. Past a limit, the two nearest become one."""
    gaps = _joined([*ledger.gaps, (start, max(end, start + 1))])
    if len(gaps) > _MOST_GAPS:
        at = min(range(len(gaps) - 1), key=lambda n: gaps[n + 1][0] - gaps[n][1])
        gaps[at : at + 2] = [(gaps[at][0], gaps[at + 1][1])]
    return replace(ledger, gaps=tuple(gaps))


def without(ledger: Ledger, start: int, end: int) -> Ledger:
    """Return the ledger with a gap for as much of a span as it covers."""
    start, end = max(start, ledger.since), min(end, ledger.until)
    return with_gap(ledger, start, end) if start < end else ledger


def kept_from(checkpoint: Checkpoint, first_day: str, calendar: Calendar) -> Checkpoint:
    """Return the checkpoint with a new first day. Days that were dropped do not come back."""
    if first_day < checkpoint.first_day:
        start, end = calendar.bounds(first_day)[0], calendar.bounds(checkpoint.first_day)[0]
        own, *imported = (without(each, start, end) for each in checkpoint.ledgers)
        checkpoint = replace(checkpoint, ledger=own, imported=tuple(imported))
    return replace(checkpoint, first_day=first_day)


def in_zone(ledger: Ledger, zone: str) -> Ledger:
    """Return the ledger, with its days cut in this time zone from now on."""
    if ledger.zones and ledger.zones[-1][1] == zone:
        return ledger
    return replace(ledger, zones=(*ledger.zones, (ledger.until, zone)))


def with_imported(checkpoint: Checkpoint, imported: Iterable[Ledger]) -> Checkpoint:
    """Return the checkpoint with these ledgers too. Raises BadInput if two counted the same."""
    own, known = checkpoint.ledger, {each.id: each for each in checkpoint.imported}
    for ledger in imported:
        if ledger.id != own.id and ledger.until >= known.get(ledger.id, ledger).until:
            _require_apart(ledger, [own, *known.values()])
            known[ledger.id] = ledger
    if len(known) > _MOST_IMPORTED:
        raise BadInput(f"at most {_MOST_IMPORTED} ledgers can be imported")
    return replace(checkpoint, imported=tuple(known.values()))


def _require_apart(ledger: Ledger, others: Iterable[Ledger]) -> None:
    for other in others:
        start, end = max(ledger.since, other.since), min(ledger.until, other.until)
        is_twin = other.origin == ledger.origin and other.id != ledger.id
        if is_twin and end - start > _CLOCKS_DIFFER_SECONDS:
            raise BadInput(
                f"the use from {timestamp(start)} to {timestamp(end)} is here already, as another "
                "daemon counted it for the same cluster and scheduler"
            )


def missing(
    checkpoint: Checkpoint, entries: Mapping[Slot, Totals], calendar: Calendar
) -> dict[Slot, Totals]:
    """Return the imported entries that may hold news. Our own do only where we have a gap."""
    own = checkpoint.ledger.id
    short = {day for gap in checkpoint.ledger.gaps for day, _ in calendar.split(*gap)}
    return {slot: each for slot, each in entries.items() if slot.ledger != own or slot.day in short}


def counted_once(
    entries: Sequence[Entry], ledgers: Mapping[str, Ledger]
) -> Iterator[tuple[Account, Totals]]:
    """Yield one day's totals. A ledger's early use counts only where no earlier ledger has it."""
    early = [entry for entry in entries if entry.early]
    yield from ((entry.account, entry.totals) for entry in entries if not entry.early)
    if not early:
        return
    counted: defaultdict[tuple[str, str, str], _ByShare] = defaultdict(lambda: defaultdict(Totals))

    def order(entry: Entry) -> tuple[int, str, bool, tuple[str, str, str]]:
        ledger, account = ledgers.get(entry.ledger) or Ledger("", "", 0, 0), entry.account
        whose = ledger.origin, account.namespace, account.user
        return ledger.since, entry.ledger, not entry.early, whose

    for (*_, is_late, whose), group in groupby(sorted(entries, key=order), order):
        found = {entry.account: entry.totals for entry in group}
        if not is_late:
            found = _beyond(found, counted[whose])
            yield from found.items()
        for account, totals in found.items():
            counted[whose][account].add(totals)


def _beyond(early: _ByShare, counted: _ByShare) -> _ByShare:
    """Return what one user's early use has beyond what is counted, in its own share first.

    The rest is set against other shares, since a new ledger goes by the settings of its own time.
    """
    early, left = dict(early), dict(counted)
    for own, other in sorted(product(early, left), key=lambda pair: pair[0] != pair[1]):
        early[own], left[other] = early[own].beyond(left[other]), left[other].beyond(early[own])
    return early


def gaps_in(checkpoint: Checkpoint, start: int, end: int, kept_since: int) -> list[Span]:
    """Return the parts of a span for which use may be missing."""
    ledgers = checkpoint.ledgers
    covered = _joined((each.since, each.until) for each in ledgers)
    edges = [start, *(edge for span in covered for edge in span), end]
    gaps = [*zip(edges[::2], edges[1::2], strict=True), *(g for each in ledgers for g in each.gaps)]
    gaps.append((start, kept_since))
    clipped = ((max(first, start), min(last, end)) for first, last in gaps)
    return _joined(gap for gap in clipped if gap[0] < gap[1])


def zones_in(checkpoint: Checkpoint, start: int, end: int) -> set[str]:
    """Return the time zones in which the days of a span were cut."""
    found = set()
    for ledger in checkpoint.ledgers:
        ends = [*(since for since, _ in ledger.zones[1:]), ledger.until]
        periods = zip(ledger.zones, ends, strict=False)
        found |= {zone for (since, zone), to in periods if since < end and to > start}
    return found


def _joined(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined
