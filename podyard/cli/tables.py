"""Lays out columns of text as kubectl does, and as CSV."""

from collections.abc import Collection, Iterator, Sequence

import click

from podyard.spreadsheet import as_csv
from podyard.text import printable

__all__ = ["as_csv", "output", "table", "table_without_blanks"]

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
