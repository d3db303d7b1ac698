"""Writes CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from podyard.text import printable

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")
_FIGURES = ("jobs", "failed", "preemptedHours", "medianWait", "p95Wait")
_BY_RESOURCE = ("hours", "lostHours", "uncertainHours")


def as_csv(rows: Sequence[Sequence[object]]) -> str:
    """Return the rows as CSV, in which a spreadsheet takes no text for a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue().removesuffix("\n")


def usage_as_csv(report: Mapping[str, Any]) -> str:
    """Return a report of usage as CSV. Each row says what it covers, and whether that is whole."""
    rows, keys = report["rows"], report["columns"]
    amounts = [
        (figure, resource)
        for figure in _BY_RESOURCE
        for resource in sorted({name for row in rows for name in row[figure]})
    ]
    scope = {name: report[name] for name in ("from", "to", "timeZone")}
    scope["complete"] = "true" if report["complete"] else "false"

    def cells(row: Mapping[str, Any]) -> Iterator[object]:
        yield from (row[name] for name in (*keys, *_FIGURES))
        yield from (row[figure].get(resource, 0) for figure, resource in amounts)
        yield from scope.values()

    heading = [*keys, *_FIGURES, *map(":".join, amounts), *scope]
    return as_csv([heading, *(list(cells(row)) for row in rows)])


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return printable(f"'{cell}" if cell.lstrip(" ").startswith(_STARTS_A_FORMULA) else cell)
