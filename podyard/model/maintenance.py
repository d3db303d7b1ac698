"""Reads and writes the annotation that lists a node's maintenance windows."""

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache

from podyard.model.meta import epoch_seconds
from podyard.text import timestamp

MAINTENANCE = "podyard/maintenance"
MAX_WINDOWS = 100

Window = tuple[float, float]  # its start and end, in seconds since 1970

_EXAMPLE = "2030-01-31T08:00:00Z/2030-01-31T12:00:00Z"


def parse(text: str) -> list[Window]:
    """Return the windows in order, each once. Raises ValueError."""
    entries = [entry for part in text.split(",") if (entry := part.strip())]
    if len(entries) > MAX_WINDOWS:
        raise ValueError(f"it has more than {MAX_WINDOWS} windows")
    return sorted(set(map(_window, entries)))


def spell(windows: Iterable[Window]) -> str:
    """Return the text of the annotation."""
    return ",".join(f"{timestamp(start)}/{timestamp(end)}" for start, end in sorted(set(windows)))


@lru_cache(maxsize=256)
def closures(text: str) -> tuple[tuple[Window, ...], str]:
    """Return the windows with those that meet joined, or else none and what is wrong."""
    try:
        windows = parse(text)
    except ValueError as error:
        return (), str(error)
    joined: list[Window] = []
    for start, end in windows:
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return tuple(joined), ""


def _window(entry: str) -> Window:
    try:
        start, end = (datetime.fromisoformat(each.strip().upper()) for each in entry.split("/"))
    except ValueError:
        raise ValueError(f"{entry[:80]!r} is not START/END, such as {_EXAMPLE}") from None
    if not (start.tzinfo and end.tzinfo):
        raise ValueError(f"{entry[:80]!r} lacks a time zone; end each time with Z or an offset")
    if end <= start:
        raise ValueError(f"{entry[:80]!r} does not end after it starts")
    return epoch_seconds(start), epoch_seconds(end)
