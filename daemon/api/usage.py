"""Serves reports of what was used."""

import asyncio
import base64
import calendar
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from podyard.broker.connection import Broker
from podyard.daemon.controllers.usage import ledgers
from podyard.daemon.controllers.usage.accountant import Accountant
from podyard.daemon.controllers.usage.report import Key, Report, add_up, figures
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.replies import as_json
from podyard.daemon.http.rights import for_users, principal
from podyard.errors import BadInput
from podyard.model.usage import Account, Checkpoint, Totals
from podyard.text import counted, suggest, timestamp

GROUPS = ("share", "namespace", "user", "job", "day", "month")

_PARAMETERS = ("from", "to", "by", "namespace", "share", "user", "limit", "after")
_USUAL_PAGE, _LARGEST_PAGE = 1000, 20_000
_LAG_SECONDS = 10  # for which the last charge may be old without a word about it


class UsageQuery(NamedTuple):
    """Which report is wanted. An empty filter selects all."""

    first: str = ""  # by default, the first day of the last one's month
    last: str = ""  # by default, today
    by: tuple[str, ...] = ("share",)
    namespace: str = ""
    share: str = ""  # with the shares below it
    user: str = ""
    limit: int = _USUAL_PAGE
    after: Key = ()

    @classmethod
    def of(cls, given: Mapping[str, str], limit: int = _USUAL_PAGE) -> "UsageQuery":
        """Read a request's parameters. Raises BadInput."""
        by = tuple(
            dict.fromkeys(w.strip().lower() for w in (given.get("by") or "share").split(","))
        )
        for word in by:
            if word not in GROUPS:
                hint = suggest(word[:40], GROUPS) or f"; use {', '.join(GROUPS)}"
                raise BadInput(f"by: cannot group by {word[:40]!r}{hint}")
        try:
            cursor = base64.urlsafe_b64decode(given.get("after", "")) or b"[]"
            after = msgspec.json.decode(cursor, type=Key)
        except ValueError:
            raise BadInput("after: it is not a page's `next`") from None
        filters = (given.get(name, "") for name in ("namespace", "share", "user"))
        namespace, share, user = filters
        return cls(_day(given, "from"), _day(given, "to"), by, namespace, share, user, limit, after)


class UsagePages(Component):
    """Serves /v1/usage."""

    def __init__(self, context: DaemonContext, accountant: Accountant) -> None:
        self._context, self._accountant = context, accountant
        # One at a time, so that reports never take the threads that binds reach Redis by.
        self._adding = asyncio.Lock()

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the route of the report."""
        return [web.get("/v1/usage", self._get)]

    def today(self) -> date:
        """Return the present day in the time zone by which use is counted."""
        return date.fromisoformat(self._accountant.calendar.day_of(int(time.time())))

    async def report(self, query: UsageQuery) -> dict[str, Any]:
        """Return the page of the report that the caller of the present request may see."""
        accountant, days = self._accountant, self._accountant.calendar
        last = query.last or str(self.today())
        first = query.first or f"{last[:7]}-01"
        if first > last:
            raise BadInput(f"from: {first} is after {last}")
        wanted = await self._filter(query)
        async with self._adding:
            checkpoint = await accountant.save()
            running = accountant.running() if "job" in query.by else ()
            kept = max(first, checkpoint.first_day), min(last, days.day_of(checkpoint.ledger.until))
            report = Report(*kept, query.by, wanted, checkpoint, days, running, bool(query.user))
            # The thread goes on if the caller hangs up, so the lock must be held until it ends.
            adding = asyncio.create_task(self._context.broker.run(_page, report, query))
            try:
                page = await asyncio.shield(adding)
            except asyncio.CancelledError:
                await asyncio.gather(adding, return_exceptions=True)
                raise
        heading = {"from": first, "to": last, "timeZone": days.zone, "by": query.by}
        page = (
            heading
            | {"columns": report.columns}
            | page
            | self._completeness(checkpoint, first, last)
        )
        if not await principal().sees_everything():
            page["warnings"].append("Only the namespaces in which you may get pods are counted.")
        return page

    @for_users
    async def _get(self, request: web.Request) -> web.Response:
        queries.only(request, *_PARAMETERS)
        limit = queries.limit(request, _USUAL_PAGE, _LARGEST_PAGE)
        return as_json(await self.report(UsageQuery.of(request.query, limit)))

    async def _filter(self, query: UsageQuery) -> Callable[[Account], bool]:
        may_see = await principal().namespace_filter({query.namespace} if query.namespace else None)
        share = self._context.scheduler.view.share_tree.shares.get(query.share)
        shares = {query.share, *(share.descendants if share else ())}
        return lambda account: (
            query.namespace in ("", account.namespace)
            and query.user in ("", account.user)
            and (not query.share or account.share in shares)
            and may_see(account.namespace)
        )

    def _completeness(self, checkpoint: Checkpoint, first: str, last: str) -> dict[str, Any]:
        days, until, now = self._accountant.calendar, checkpoint.ledger.until, int(time.time())
        start = days.bounds(first)[0]
        end = min(days.bounds(last)[1], until if now - until <= _LAG_SECONDS else now)
        gaps = ledgers.gaps_in(checkpoint, start, end, days.bounds(checkpoint.first_day)[0])
        warnings = list(_about_gaps(gaps, start))
        if others := sorted(ledgers.zones_in(checkpoint, start, end) - {days.zone}):
            warnings.append(f"Some of these days were cut at midnight in {', '.join(others)}.")
        whole_from = gaps[-1][1] if gaps else start
        is_ever_whole = not gaps or whole_from < end or whole_from == until
        return {
            "complete": not gaps,
            "completeFrom": timestamp(whole_from) if is_ever_whole else None,
            "gaps": [{"from": timestamp(since), "to": timestamp(to)} for since, to in gaps],
            "warnings": warnings,
        }


def _page(broker: Broker, report: Report, query: UsageQuery) -> dict[str, Any]:
    groups, columns, total = add_up(broker, report), report.columns, Totals()
    for group in groups.values():
        total.add(group.totals)
    later = sorted(key for key in groups if key > query.after)
    rows = []
    for key in later[: query.limit]:
        row: dict[str, Any] = {name: v or None for name, v in zip(columns, key, strict=True)}
        if "namespace" not in row:  # the guard shows a sum only if it knows where it is from
            row["namespaces"] = sorted(groups[key].namespaces)
        rows.append(row | figures(groups[key].totals))
    cursor = msgspec.json.encode(later[query.limit - 1]) if len(later) > query.limit else b""
    following = base64.urlsafe_b64encode(cursor).decode() or None
    return {"rows": rows, "total": figures(total), "next": following}


def _about_gaps(gaps: list[ledgers.Span], start: int) -> Iterator[str]:
    if gaps and gaps[0][0] == start:
        yield f"Use before {timestamp(gaps[0][1])} is not on record, so the figures may be short."
        gaps = gaps[1:]
    if gaps:
        span = f"from {timestamp(gaps[0][0])} to {timestamp(gaps[-1][1])}"
        seconds = counted(sum(to - since for since, to in gaps), "second")
        when = span if len(gaps) == 1 else f"for {seconds} in {len(gaps)} gaps {span}"
        yield f"There is no record {when}. Pods that came and went in that time are missing."


def _day(given: Mapping[str, str], name: str) -> str:
    """Return the day that a parameter names. A month stands for its first day, or its last."""
    text = given.get(name, "").strip()
    if not text:
        return ""
    what = "a day like 2026-03-31, or a month like 2026-03"
    queries.matching(name, text, "(19[7-9][0-9]|2[0-9]{3})(-[0-9]{1,2}){1,2}", what)
    year, month, *day = map(int, text.split("-"))
    try:
        usual = 1 if name == "from" else calendar.monthrange(year, month)[1]
        return date(year, month, day[0] if day else usual).isoformat()
    except ValueError:
        raise BadInput(f"{name}: there is no such date as {text}") from None
