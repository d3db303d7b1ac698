"""Renders the console's pages from templates, so that users' text stays text."""

from functools import cache
from typing import TYPE_CHECKING

from aiohttp import web

from podyard.tasks import in_thread
from podyard.text import printable

if TYPE_CHECKING:
    import jinja2

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


async def render(template: str, **values: object) -> web.Response:
    """Return a page, rendered in a thread. The values must not change meanwhile."""
    page = await in_thread(lambda: _environment().get_template(template).render(values))
    return web.Response(text=page, content_type="text/html", headers=_HEADERS)


@cache
def _environment() -> "jinja2.Environment":
    import jinja2  # a daemon whose pages nobody opens need not load it

    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_as_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def _as_shown(value: object) -> object:
    """Show None as nothing, and make control characters visible. A macro's markup is left alone."""
    if value is None:
        return ""
    return value if hasattr(value, "__html__") else printable(str(value), "\n\t")
