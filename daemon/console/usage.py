"""Serves the charts of what was used, and the same figures as CSV."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

from aiohttp import web

from podyard.daemon.api.usage import UsagePages, UsageQuery
from podyard.daemon.console.formats import colours
from podyard.daemon.console.frame import Page
from podyard.daemon.console.rendering import HEADERS
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.replies import Deferred
from podyard.daemon.http.rights import for_users
from podyard.errors import BadInput
from podyard.spreadsheet import usage_as_csv
from podyard.tasks import in_thread

_GROUPS = ("share", "namespace", "user")
_USUAL_DAYS, _MOST_DAYS, _MOST_MONTHS = 30, 100, 120
_SERIES, _ROWS_SHOWN = 6, 100
_LARGEST_REPORT = 200_000
_REST = ""  # the series of all but the largest


class UsagePage(Page):
    """Shows what `podyard usage` prints, with a column for each day."""

    def __init__(self, context: DaemonContext, usage: UsagePages) -> None:
        super().__init__(context)
        self._usage = usage

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the routes of the page and of its download."""
        return [web.get("/usage", self._page), web.get("/usage.csv", self._download)]

    @for_users
    async def _page(self, request: web.Request) -> web.Response:
        self._require_synced()
        query, today = self._query(request), self._usage.today()
        group = query.by[0]
        report = await self._usage.report(query)
        used = (name for name, hours in report["total"]["hours"].items() if hours)
        resource, resources = self._resources(request, also=used)  # its nodes may have gone
        days = (date.fromisoformat(query.last) - date.fromisoformat(query.first)).days
        period = "day" if days < _MOST_DAYS else "month"
        by_time = await self._usage.report(query._replace(by=(period, group)))
        report["rows"].sort(key=lambda row: -row["hours"].get(resource, 0))
        leading = {row[group] for row in report["rows"][:_SERIES]}
        values = {
            "resource": resource,
            "resources": resources,
            "report": report | {"rows": report["rows"][:_ROWS_SHOWN]},
            "more": max(len(report["rows"]) - _ROWS_SHOWN, 0),
            "parts": _parts(by_time["rows"], period, group, resource, leading),
        }
        ranges = {days: today - timedelta(days - 1) for days in (7, 30, 90, 365)}
        own = {"group": group, "groups": _GROUPS, "period": period, "ranges": ranges}
        return await self._show(
            request, "usage.html", values, lambda shown: _chart(shown, group, period), **own
        )

    @for_users
    async def _download(self, request: web.Request) -> web.Response:
        query = self._query(request)
        report = await self._usage.report(query._replace(by=("day", *query.by)))
        if report["next"]:
            raise BadInput(f"that is over {_LARGEST_REPORT:,} rows; choose fewer days")
        saved_as = f'attachment; filename="usage-{query.first}-{query.last}.csv"'

        async def as_file(shown: Any) -> web.Response:
            text = await in_thread(lambda: usage_as_csv(shown))
            headers = HEADERS | {"Content-Disposition": saved_as}
            return web.Response(text=f"{text}\n", content_type="text/csv", headers=headers)

        return Deferred(report, as_file)

    def _query(self, request: web.Request) -> UsageQuery:
        by = request.query.get("by") or _GROUPS[0]
        queries.matching("by", by, "|".join(_GROUPS), f"one of {', '.join(_GROUPS)}")
        query = UsageQuery.of(request.query, _LARGEST_REPORT)
        last = date.fromisoformat(query.last) if query.last else self._usage.today()
        first = query.first or str(last - timedelta(_USUAL_DAYS - 1))
        return query._replace(first=first, last=str(last), by=(by,), after=())


def _parts(
    rows: list[dict[str, Any]], period: str, group: str, resource: str, leading: set[str]
) -> list[dict[str, Any]]:
    """Return the hours of the leading groups, still marked with their owners, and of the rest."""
    parts, rest = [], defaultdict[str, float](float)
    for row in rows:
        hours = row["hours"].get(resource, 0)
        if row[group] in leading:
            owner = {name: row[name] for name in (group, "namespaces") if name in row}
            parts.append(owner | {"at": row[period], "hours": hours})
        else:
            rest[row[period]] += hours
    return parts + [{"at": at, "hours": hours} for at, hours in rest.items()]


def _chart(shown: Any, group: str, period: str) -> dict[str, object]:
    """Return the columns, each a stack of series with their hours, and the axis's ticks."""
    first, last = (date.fromisoformat(shown["report"][end]) for end in ("from", "to"))
    days = (
        last - timedelta(back) for back in range(min((last - first).days + 1, 31 * _MOST_MONTHS))
    )
    names = sorted({str(day)[: 10 if period == "day" else 7] for day in days})
    columns: dict[str, dict[str, float]] = {name: {} for name in names}
    totals = Counter[str]()
    for part in shown["parts"]:
        series = (part[group] or "not named") if group in part else _REST
        if part["hours"] and part["at"] in columns:
            columns[part["at"]][series] = part["hours"]
            totals[series] += part["hours"]
    tallest = max(sum(column.values()) for column in columns.values()) or 1
    unit = 10 ** math.floor(math.log10(tallest / 4))
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 4 >= tallest)
    return {
        "columns": columns,
        "series": sorted(totals, key=lambda name: (name == _REST, -totals[name])),
        "colours": colours(name for name in totals if name != _REST),
        "ticks": [step * count for count in range(math.ceil(tallest / step) + 1)],
    }
