"""Serves the tree of shares."""

from collections.abc import Iterable
from typing import Any

from aiohttp import web

from podyard.daemon.api.shares import ShareList, SharePages
from podyard.daemon.console.frame import Frame, Page
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.rights import for_users
from podyard.model.quantity import to_amount

_SHARES_SHOWN, _USERS_SHOWN = 100, 100


class SharesPage(Page):
    """Shows what each share holds, is owed and waits for, and the same for one share's users."""

    def __init__(self, context: DaemonContext, shares: SharePages) -> None:
        super().__init__(context)
        self._shares = shares

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the page's route."""
        return [web.get("/shares", self._page)]

    @for_users
    async def _page(self, request: web.Request) -> web.Response:
        first = int(queries.matching("after", Frame(request).after or "0", "[0-9]{1,9}", "a row"))
        resource, resources = self._resources(request)
        tree, asked = await self._shares.tree(), request.query.get("share")
        values = {
            "resource": resource,
            "resources": resources,
            **in_one_resource(tree, resource),
            "chosen": {"shares": [each for each in tree.shares if each.name == asked]},
        }

        def arrange(shown: Any) -> dict[str, object]:
            end, chosen = first + _SHARES_SHOWN, next(iter(shown["chosen"]["shares"]), None)
            users = chosen["users"] if chosen else []
            users.sort(key=lambda user: -to_amount(resource, user["used"].get(resource, 0)))
            return {
                "shares": shown["shares"][first:end],
                "following": str(end) if end < len(shown["shares"]) else None,
                "chosen": chosen,
                "users": users[:_USERS_SHOWN],
            }

        return await self._show(request, "shares.html", values, arrange)


def in_one_resource(tree: ShareList, resource: str) -> dict[str, object]:
    """Return the shares' amounts of a resource, and the pool's, for the template's bars."""
    depths: dict[str | None, int] = {None: -1}
    rows = []

    def of(quantities: dict[str, str]) -> int:
        return to_amount(resource, quantities[resource]) if resource in quantities else 0

    for share in tree.shares:
        depths[share.name] = depths[share.parent] + 1
        rows.append(
            {
                "name": share.name,
                "depth": depths[share.name],
                "used": of(share.used),
                "guarantee": of(share.guarantee),
                "borrowed": of(share.borrowed),
                "waiting": of(share.waiting),
                "cap": of(share.caps) if resource in share.caps else None,
                "weight": share.weight,
                "pastUse": share.past_use,
            }
        )
    return {"shares": rows, "capacity": of(tree.capacity)}
