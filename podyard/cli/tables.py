"""Lays out columns of text as kubectl does."""

from collections.abc import Iterator, Sequence

from podyard.text import printable


def table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Yield the lines of a table, and then an empty one."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 80) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    yield ""
