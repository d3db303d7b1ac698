"""Lets operators export the daily totals of use, and import them again."""

from collections.abc import Iterable

import msgspec
from aiohttp import web
from msgspec.structs import replace

from podyard.broker.connection import Broker
from podyard.daemon.controllers.usage import ledgers
from podyard.daemon.controllers.usage.accountant import Accountant
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.replies import as_json
from podyard.errors import BadInput
from podyard.history import usage
from podyard.history.usage import Slot
from podyard.model.calendar import days_between
from podyard.model.decoding import decode
from podyard.model.usage import Ledger
from podyard.model.usage_export import Export, ExportedEntry

_PAGE = 10_000  # entries, and the rest of the last one's day


class UsageTransfer(Component):
    """Serves /v1/usage/export and /v1/usage/import, a page at a time."""

    def __init__(self, context: DaemonContext, accountant: Accountant) -> None:
        self._context, self._accountant = context, accountant

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the two routes."""
        return [web.get("/v1/usage/export", self._get), web.post("/v1/usage/import", self._post)]

    async def _get(self, request: web.Request) -> web.Response:
        queries.only(request, "after")
        after = request.query.get("after", "")
        queries.matching("after", after, r"(\d{4}-\d\d-\d\d)?", "a page's `next`")
        checkpoint, calendar = await self._accountant.save(), self._accountant.calendar
        kept_since = calendar.bounds(checkpoint.first_day)[0]
        kept = [ledgers.without(each, 0, kept_since) for each in checkpoint.ledgers]
        days = days_between(checkpoint.first_day, calendar.day_of(checkpoint.ledger.until))
        body = await self._context.broker.run(_page, kept, [day for day in days if day > after])
        return web.json_response(body=body)

    async def _post(self, request: web.Request) -> web.Response:
        try:
            page = decode(await request.read(), Export)
        except ValueError as error:
            raise BadInput(f"this is not an export of usage: {error}") from None
        accountant = self._accountant
        checkpoint = await accountant.save()
        ledgers.with_imported(checkpoint, page.ledgers)  # to refuse it before anything is stored
        today = accountant.calendar.day_of(checkpoint.ledger.until)
        entries = {
            Slot(day, each.ledger, each.early, each.account): each.totals
            for each in page.entries
            if checkpoint.first_day <= (day := each.day.isoformat()) <= today
        }
        # Only with the last page does a ledger vouch for its time.
        known = [replace(each, until=each.since) if page.next else each for each in page.ledgers]
        await accountant.save(known, entries)
        return as_json({"imported": len(entries), "skipped": len(page.entries) - len(entries)})


def _page(broker: Broker, kept: list[Ledger], days: list[str]) -> bytes:
    page, known = Export("podyard-usage/1", kept, []), {each.id for each in kept}
    for day, entries in usage.read_days(broker, days):
        page.entries += (ExportedEntry.of(day, each) for each in entries if each.ledger in known)
        if len(page.entries) >= _PAGE:
            page.next = day
            break
    return msgspec.json.encode(page)
