"""What all pages have in common: their header, their links and their choice of a resource."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from urllib.parse import urlencode

from aiohttp import web

from podyard.daemon.api.refreshing import refresh_seconds
from podyard.daemon.console.formats import is_gpu
from podyard.daemon.console.rendering import render
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http.replies import Deferred, NotYet
from podyard.daemon.http.rights import principal
from podyard.model.meta import Wire
from podyard.model.submission import GPU

_REFRESH_SECONDS = 5
_TRAIL = 20  # earlier pages that a link remembers
_USUAL_RESOURCES = ("cpu", "memory")
_MOST_RESOURCES = 12


class JobLink(Wire, frozen=True):
    """Names a job. Redaction puts null in its place for a reader who may not see it."""

    namespace: str
    name: str
    uid: str
    share: str


class Frame:
    """The header's facts and the request's address.

    Every link is relative, so that a proxy can serve the console under any prefix.
    """

    def __init__(self, request: web.Request) -> None:
        self.path, self.query = request.rel_url.raw_path, request.query
        self.root = "../" * (self.path.count("/") - 1) or "./"
        self.section = self.path.split("/")[1]
        self.now = time.time()
        self.scheduler, self.state, self.who = "podyard", "", ""
        self.is_operator = False
        self.refresh = 0  # in seconds, or zero for never

    def link(self, **changes: object) -> str:
        """Return this page's address with other parameters, and at the first page of its list."""
        query = {**self.query, "after": None, **changes}
        given = {name: value for name, value in query.items() if value}
        return f"?{urlencode(given, doseq=True)}"

    @property
    def after(self) -> str:
        """Return where this page of a list begins. The earlier values lead back."""
        return self.query.getall("after", [""])[-1]

    def next_page(self, after: str) -> str:
        """Return the address of the page that begins there."""
        return self.link(after=[*self.query.getall("after", [])[-_TRAIL:], after])

    def previous_page(self) -> str:
        """Return the address of the page before this one."""
        return self.link(after=self.query.getall("after", [])[:-1])


class Page(Component):
    """Serves some of the console's pages."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._view = context, context.scheduler.view

    def _require_synced(self) -> None:
        if not self._context.is_synced:
            raise NotYet("the cluster has not been read yet")
        self._context.scheduler.set_time(time.time())

    def _resources(
        self, request: web.Request, also: Iterable[str] = ()
    ) -> tuple[str, Sequence[str]]:
        """Return the resource that the page is about, and those to choose from, GPUs first.

        They are those that the nodes offer now, and any that are given.
        """
        self._require_synced()
        capacity = self._view.capacity
        present = (name for name in capacity.resources() if capacity.allocatable(name).any())
        offered = sorted({*present, *also}, key=_importance)
        asked = request.query.get("resource", "")
        return asked if asked in offered else [*offered, "cpu"][0], offered[:_MOST_RESOURCES]

    async def _show(
        self,
        request: web.Request,
        template: str,
        values: dict[str, object],
        arrange: Callable[[Any], dict[str, object]] = lambda _: {},
        **public: object,
    ) -> Deferred:
        """Return a page of the values that redaction leaves, and of what `arrange` makes of those.

        `public` is not redacted, so it must hold only the caller's own words and facts of nodes.
        """
        context, view, frame = self._context, self._view, Frame(request)
        frame.scheduler, frame.who = context.settings.scheduler_name, principal().name
        frame.is_operator, frame.state = await principal().is_operator(), _state(context)
        frame.refresh = refresh_seconds(view, _REFRESH_SECONDS)

        async def rendered(shown: Any) -> web.Response:
            return await render(template, lambda: shown | arrange(shown) | public | {"page": frame})

        return Deferred(values, rendered)


def _importance(name: str) -> tuple[object, ...]:
    return name != GPU, not is_gpu(name), name not in _USUAL_RESOURCES, name == "pods", name


def _state(context: DaemonContext) -> str:
    if context.problems:
        return "Not ready"
    if context.leadership.paused:
        return "Paused"
    return "Dry run" if context.settings.dry_run else "Scheduling"
