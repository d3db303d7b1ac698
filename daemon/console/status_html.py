"""The status page's markup. Whatever is not already `Html` is escaped, so text stays text."""

from collections.abc import Iterable, Sequence
from html import escape

from podyard.text import printable

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

_STYLE = """
:root { color-scheme: light dark; font: 14px/1.4 system-ui, sans-serif }
body { max-width: 78rem; margin: 1.5rem auto; padding: 0 1rem }
h1 { margin: 0; font-size: 1.5rem } h2 { margin: 1.4rem 0 .3rem; font-size: 1.05rem }
p, th { margin: .2rem 0; color: GrayText }
table { border-collapse: collapse }
th, td { padding: .2rem 1.2rem .2rem 0; text-align: left; vertical-align: top }
th { font-weight: normal; white-space: nowrap } td { border-top: 1px solid #8884 }
meter { width: 9rem } pre { margin: .3rem 0; white-space: pre-wrap; overflow-wrap: anywhere }
"""


class Html(str):
    pass


def page(title: str, headline: str, sections: Iterable[Html]) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f"{_tag('title', title)}<style>{_STYLE}</style>"
        f"{_tag('h1', title)}{_tag('p', headline)}{''.join(sections)}</html>"
    )


def section(
    title: str, heads: Sequence[str], rows: Sequence[Sequence[object]], empty: str, note: str = ""
) -> Html:
    lines = [_row("th", heads), *(_row("td", row) for row in rows)]
    body = _tag("table", *lines) if rows else _tag("p", empty)
    return _tag("section", _tag("h2", title), body, _tag("p", note))


def meter(part: float) -> Html:
    return Html(f'<meter value="{part:.3f}"></meter> {part:.0%}')


def log(text: str) -> Html:
    last_line = text.rstrip().rpartition("\n")[2]
    return _tag("details", _tag("summary", last_line[:100]), _tag("pre", text))


def _row(cell: str, values: Sequence[object]) -> Html:
    return _tag("tr", *(_tag(cell, value) for value in values))


def _tag(name: str, *content: object) -> Html:
    parts = (p if isinstance(p, Html) else escape(printable(str(p), "\n\t")) for p in content)
    return Html(f"<{name}>{''.join(parts)}</{name}>")
