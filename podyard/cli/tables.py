"""Lays out columns of text as kubectl does, and as CSV."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence

import click

from podyard.text import printable

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")

output = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json", "csv"]),
    default="text",
    help="Output format.",
)


def table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Yield the lines of a table, and then an empty one."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 80) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    yield ""


def table_without_blanks(
    rows: Sequence[Sequence[object]], optional: Collection[str] = ()
) -> Iterator[str]:
    """Yield a table's lines, with a dash for each empty cell. An empty optional column is cut."""
    columns = [each for each in zip(*rows, strict=True) if each[0] not in optional or any(each[1:])]
    return filter(
        None, table([[cell or "-" for cell in row] for row in zip(*columns, strict=True)])
    )


def as_csv(rows: Sequence[Sequence[object]]) -> str:
    """Return the rows as CSV, in which a spreadsheet takes no text for a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue().removesuffix("\n")


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return printable(f"'{cell}" if cell.lstrip(" ").startswith(_STARTS_A_FORMULA) else cell)
