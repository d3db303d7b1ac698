"""Serves the tree of shares, with what each holds, is owed and waits for."""

import asyncio
import time
from collections.abc import Iterable

from aiohttp import web

from podyard.daemon.api.stepping import Stepper
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.replies import NotYet, as_json
from podyard.daemon.http.rights import for_users
from podyard.model.meta import Wire
from podyard.model.quantity import show_amount
from podyard.scheduler.values.share_status import ShareStatus, UserStatus
from podyard.scheduler.values.share_tree import Amounts
from podyard.scheduler.values.steps import Steps

Quantities = dict[str, str]  # by resource

_ROWS_IN_A_STEP = 200
_FEW_PODS = 2000  # with more than this, an answer is used again for a while
_SECONDS_PER_POD, _LONGEST_REUSE = 0.0001, 5.0


class UserRow(Wire, frozen=True):
    """One user's part of a share. `user` is null for the pods of a namespace that name none."""

    user: str | None
    namespaces: tuple[str, ...]
    used: Quantities
    waiting: Quantities
    past_use: float


class ShareRow(Wire, frozen=True, kw_only=True):
    """A share, counting its children. docs/fair-share.md describes the fields."""

    name: str
    parent: str | None
    weight: float
    effective_weight: float
    guarantee: Quantities
    stated_guarantee: Quantities
    caps: Quantities
    user_caps: Quantities
    used: Quantities
    borrowed: Quantities
    waiting: Quantities
    past_use: float
    users: list[UserRow]


class ShareList(Wire, frozen=True):
    """All shares, each before its children, and what the pool's nodes offer."""

    shares: list[ShareRow]
    capacity: Quantities


class SharePages(Component):
    """Serves /v1/shares."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._view = context, context.scheduler.view
        self._stepper, self._one_at_a_time = Stepper(context), asyncio.Lock()
        self._last, self._last_until = ShareList([], {}), 0.0

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the route that lists shares."""
        return [web.get("/v1/shares", self._list)]

    async def tree(self) -> ShareList:
        """Return every share. What goes to a user must still be redacted."""
        if not self._context.is_synced:
            raise NotYet("the cluster has not been read yet")
        async with self._one_at_a_time:
            if time.monotonic() >= self._last_until:
                self._last = await self._stepper.run(self._tree())
                many = len(self._view.pending) + len(self._view.bound) - _FEW_PODS
                self._last_until = time.monotonic() + min(many * _SECONDS_PER_POD, _LONGEST_REUSE)
            return self._last

    @for_users
    async def _list(self, request: web.Request) -> web.Response:
        queries.only(request)
        return as_json(await self.tree())

    def _tree(self) -> Steps[ShareList]:
        rows = []
        for share in (yield from self._view.shares()):
            rows.append(_row(share))
            if len(rows) % _ROWS_IN_A_STEP == 0:
                yield
        return ShareList(rows, _quantities(self._view.capacity.of_pool()))


def _row(share: ShareStatus) -> ShareRow:
    return ShareRow(
        name=share.name,
        parent=share.parent,
        weight=share.weight,
        effective_weight=float(f"{share.effective_weight:.4g}"),
        guarantee=_quantities(share.guarantee),
        stated_guarantee=_quantities(share.stated_guarantee),
        caps=_quantities(share.caps),
        user_caps=_quantities(share.user_caps),
        used=_quantities(share.used),
        borrowed=_quantities(share.borrowed),
        waiting=_quantities(share.waiting),
        past_use=round(share.past_use, 6),
        users=list(map(_user_row, share.users)),
    )


def _user_row(user: UserStatus) -> UserRow:
    used, waiting = _quantities(user.used), _quantities(user.waiting)
    return UserRow(user.user or None, user.namespaces, used, waiting, round(user.past_use, 6))


def _quantities(amounts: Amounts) -> Quantities:
    return {resource: show_amount(resource, amounts[resource]) for resource in sorted(amounts)}
