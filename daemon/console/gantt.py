"""Lays out the schedule: time runs to the right, and a row's height is all of its node."""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from podyard.daemon.console.formats import colours
from podyard.daemon.console.plans import EXPECTED, RESERVED

ROW = 60  # in pixels, as in console.css
# How far a chart may look ahead, and the time between its ticks.
SPANS = {
    "10m": (600, 120),
    "30m": (1800, 300),
    "1h": (3600, 600),
    "3h": (3 * 3600, 1800),
    "6h": (6 * 3600, 3600),
    "12h": (12 * 3600, 2 * 3600),
    "1d": (86400, 4 * 3600),
    "3d": (3 * 86400, 12 * 3600),
    "7d": (7 * 86400, 86400),
}

_PAST = 0.2  # of the time ahead
_ENDS_SHOWN = 0.85  # the part of all ends that a chart shows by itself
_MARGIN = 2
_TOGETHER = 0.005  # of the width: a job's bars on two nodes are joined if they differ by less
_UNDATED = 0.8  # where a reservation with no known start is drawn


@dataclass
class Bar:
    """A rectangle, with its left and right as parts of the width, and the rest in pixels."""

    stretch: dict[str, Any]
    left: float
    right: float
    top: float
    height: float
    amount: int
    nodes: int = 1


class Chart(NamedTuple):
    """All that the template draws."""

    height: int
    now: float
    ticks: list[tuple[float, float]]  # each with its time
    with_days: bool
    bars: list[Bar]
    windows: list[Bar]
    colours: dict[str, int]  # by share


def chart_of(values: dict[str, Any]) -> dict[str, object]:
    """Return the chart of a page's `rows`, which are plans as redacted JSON."""
    rows, now = values["rows"], time.time()
    ahead, step = SPANS.get(values.get("span", "")) or _span_for(rows, now)
    first, width = now - ahead * _PAST, ahead * (1 + _PAST)

    def across(moment: float | None, otherwise: float = 1.0) -> float:
        return otherwise if moment is None else min(max((moment - first) / width, 0), 1)

    bars: list[Bar] = []
    windows: list[Bar] = []
    for number, row in enumerate(rows):
        placed: list[Bar] = []
        # Work that lasts longest lies lowest, so that the room that comes free is in one piece.
        for each in sorted(row["stretches"], key=_stacking_order):
            left, right = across(each["start"], _UNDATED), across(each["end"])
            height = min(each["amount"] / (row["size"] or 1), 1) * (ROW - 2 * _MARGIN)
            if left < 1:
                placed.append(Bar(each, left, right, 0, height, each["amount"]))
                _drop(placed, number * ROW + _MARGIN)
        for bar in placed:
            _add(bars, bar)
        for start, end in row["windows"]:
            if across(start) < 1:
                window = {"kind": "maintenance", "job": None, "start": start, "end": end}
                top, height = number * ROW + _MARGIN, ROW - 2 * _MARGIN
                _add(windows, Bar(window, across(start), across(end), top, height, 0))
    moments = range(math.ceil(first / step) * step, int(first + width), step)
    ticks = [(across(moment), float(moment)) for moment in moments]
    shares = (bar.stretch["job"]["share"] for bar in bars if bar.stretch["job"])
    chart = Chart(
        len(rows) * ROW, across(now), ticks, ahead >= 86400, bars, windows, colours(shares)
    )
    return {"chart": chart}


def _span_for(rows: list[dict[str, Any]], now: float) -> tuple[int, int]:
    """Return the shortest span that shows most ends, and the start of every reservation."""
    stretches = [each for row in rows for each in row["stretches"]]
    ends = [each["end"] for each in stretches if each["end"]]
    ends = sorted(ends + [row["windows"][0][0] for row in rows if row["windows"]])
    starts = (each["start"] for each in stretches if each["kind"] == RESERVED and each["start"])
    usual = ends[int(len(ends) * _ENDS_SHOWN)] - now if ends else SPANS["6h"][0]
    wanted = max([usual, *((start - now) / _UNDATED for start in starts)])
    return next((span for span in SPANS.values() if span[0] >= wanted), SPANS["7d"])


def _stacking_order(stretch: dict[str, Any]) -> tuple[bool, float]:
    if stretch["kind"] in (RESERVED, EXPECTED):
        return True, stretch["start"] or math.inf
    return False, -(stretch["end"] or math.inf)


def _drop(placed: list[Bar], ceiling: float) -> None:
    """Put the last bar as low in its row as the others let it, or at the top if none is free."""
    *others, bar = placed
    beside = [b for b in others if b.left < bar.right - 1e-4 and bar.left < b.right - 1e-4]
    bottom = ceiling + ROW - 2 * _MARGIN
    for other in sorted(beside, key=lambda each: -each.top):
        if other.top + other.height > bottom - bar.height + 0.01:
            bottom = min(bottom, other.top)
    bar.top = max(bottom - bar.height, ceiling)


def _add(bars: list[Bar], bar: Bar) -> None:
    """Add a bar, or lengthen the one above it, if the same work has all of both nodes."""
    whole = ROW - 2 * _MARGIN
    for above in reversed(bars) if bar.height == whole else ():
        if (
            above.top + above.height + 2 * _MARGIN == bar.top
            and above.height >= whole
            and (bar.stretch["job"] or not bar.amount)
            and all(above.stretch[key] == bar.stretch[key] for key in ("job", "kind"))
            and abs(above.left - bar.left) + abs(above.right - bar.right) < _TOGETHER
        ):
            above.height += ROW
            above.amount += bar.amount
            above.nodes += 1
            return
    bars.append(bar)
