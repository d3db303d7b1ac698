"""Renders the console's pages from templates, so that users' text stays text."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

from aiohttp import web

from podyard.daemon.console import formats
from podyard.model.quantity import to_amount
from podyard.tasks import in_thread
from podyard.text import counted, printable, timestamp

if TYPE_CHECKING:
    import jinja2

_POLICY = (
    *("default-src 'none'", "script-src 'self'", "style-src 'self'", "img-src 'self'"),
    *("connect-src 'self'", "form-action 'self'", "base-uri 'none'", "frame-ancestors 'none'"),
)
HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


async def fill(template: str, values: Callable[[], Mapping[str, object]]) -> str:
    """Return a template's text. The values are made, and it is filled, in a thread."""
    return await in_thread(lambda: _environment().get_template(template).render(values()))


async def render(template: str, values: Callable[[], Mapping[str, object]]) -> web.Response:
    """Return the same as a page."""
    page = await fill(template, values)
    return web.Response(text=page, content_type="text/html", headers=HEADERS)


async def compile_templates() -> None:
    """Do the work ahead for which the first readers of each page would otherwise wait."""
    environment = await in_thread(_environment)
    for name in environment.list_templates():
        await in_thread(partial(environment.get_template, name))


@cache
def _environment() -> "jinja2.Environment":
    import jinja2  # not at the start, which it would delay

    class JsonEnvironment(jinja2.Environment):
        def getattr(self, value: object, name: str) -> object:
            """Try a key first. Jinja would raise and catch an error for each field of JSON."""
            if isinstance(value, dict) and name in value:
                return value[name]
            return super().getattr(value, name)

    environment = JsonEnvironment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_as_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {each.__name__: each for each in (*formats.FILTERS, counted, timestamp)}
    environment.globals |= {"to_amount": to_amount, "is_gpu": formats.is_gpu}
    return environment


def _as_shown(value: object) -> object:
    """Show None as nothing, and make control characters visible. A macro's markup is left alone."""
    if value is None:
        return ""
    return value if hasattr(value, "__html__") else printable(str(value), "\n\t")
