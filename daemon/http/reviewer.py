"""Reviews callers' Kubernetes credentials and rights, with caches and rate limits.

An answer is used for `FRESH_SECONDS` and never after, so a review that fails is a refusal.
"""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import msgspec

from podyard.daemon.http.replies import NotYet, Refused
from podyard.kube import access, reviews
from podyard.kube.access import Permission
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.reviews import UserInfo
from podyard.logs import Log
from podyard.rate import RateLimit

log = Log(__name__)

FRESH_SECONDS = 20.0
DENIAL_SECONDS = 5.0
POLL_SECONDS = 30.0
# Each is a rate a second, and a burst.
ALL_REVIEWS = (200, 1000)
BAD_TOKENS = (20, 200)
BAD_TOKENS_OF_ONE_SOURCE = (2, 50)

_BATCH = 10  # each review at once needs a connection, and a handshake costs several reviews
_COMPLAINT_SECONDS = 60.0

_T = TypeVar("_T")


class _Cache(Generic[_T]):
    """Keeps the values that were stored last, with their ages."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[Hashable, tuple[_T, float]] = OrderedDict()

    def get(self, key: Hashable) -> tuple[_T | None, float]:
        value, stored = self._entries.get(key, (None, float("-inf")))
        return value, time.monotonic() - stored

    def put(self, key: Hashable, value: _T) -> None:
        self._entries[key] = value, time.monotonic()
        self._entries.move_to_end(key)
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)


class Reviewer:
    """Answers who holds a token and what a user may do, if the daemon may ask the cluster that."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self.permitted = True  # until we know, since it also decides whether metrics are guarded
        self.authorities = ""  # of the cluster's client certificates, as PEM
        self._users = _Cache[UserInfo | None](50_000)
        self._rights = _Cache[bool](200_000)
        self._namespaces = _Cache[str](50_000)
        self._budgets = _Cache[RateLimit](10_000)
        self._rate, self._bad_tokens = RateLimit(*ALL_REVIEWS), RateLimit(*BAD_TOKENS)
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self._complained_at = float("-inf")

    async def refresh(self) -> None:
        """Find out whether we may review callers, and which CAs sign the cluster's users."""
        with suppress(ApiError):  # the watches report an outage
            permitted = not await access.missing(self._api, reviews.NEEDS)
            if self.permitted and not permitted:
                log.info("not accepting Kubernetes credentials; config/rbac-access.yaml allows it")
            self.permitted = permitted
            self.authorities = await reviews.client_authorities(self._api) if permitted else ""

    async def user_of(self, token: bytes, source: Hashable) -> UserInfo | None:
        """Return whose token it is, if it is anyone's. A bad one counts against `source`."""
        if not (token.isascii() and token.decode().isprintable()):
            return None
        key = hashlib.sha256(token).digest()
        async with self._locks.setdefault(key, asyncio.Lock()):
            user, age = self._users.get(key)
            if age < (FRESH_SECONDS if user else DENIAL_SECONDS):
                return user
            # A token that was good needs no budget, so a flood locks out nobody who is in.
            charged = () if user else self._charge(source)
            user = await self._ask(lambda: reviews.user_of(self._api, token.decode()))
            self._users.put(key, user)
            for budget in charged if user else ():
                budget.give_back()
            return user

    async def allows(
        self, user: UserInfo, needs: Sequence[Permission], denial_seconds: float = DENIAL_SECONDS
    ) -> list[bool]:
        """Return whether the user has each permission. A denial may be `denial_seconds` old."""
        who = hashlib.sha256(msgspec.json.encode(user, order="sorted")).digest()
        answers: dict[Permission, bool] = {}

        def is_unknown(need: Permission) -> bool:
            allowed, age = self._rights.get((who, need))
            answers[need] = bool(allowed)
            return age >= (FRESH_SECONDS if allowed else denial_seconds)

        async def review(need: Permission) -> None:
            answers[need] = await self._ask(lambda: reviews.allows(self._api, user, need))
            self._rights.put((who, need), answers[need])
            if answers[need] and need.namespace:
                self._namespaces.put(user.username, need.namespace)

        unknown = list(filter(is_unknown, needs))
        for at in range(0, len(unknown), _BATCH):
            # One batch of each user at a time, so that users take turns at the rate limit.
            async with self._locks.setdefault(user.username, asyncio.Lock()):
                await asyncio.gather(*map(review, filter(is_unknown, unknown[at : at + _BATCH])))
        return [answers[need] for need in needs]

    def last_namespace(self, username: str) -> str:
        """Return the namespace in which a user was last allowed something, if any."""
        return self._namespaces.get(username)[0] or ""

    def _charge(self, source: Hashable) -> tuple[RateLimit, ...]:
        own = self._budgets.get(source)[0] or RateLimit(*BAD_TOKENS_OF_ONE_SOURCE)
        self._budgets.put(source, own)
        if not (own.try_take() and self._bad_tokens.try_take()):
            message = "too many bad tokens have been tried; try again shortly"
            raise Refused(429, message, {"Retry-After": "1"})
        return own, self._bad_tokens

    async def _ask(self, review: Callable[[], Awaitable[_T]]) -> _T:
        await self._rate.take()
        try:
            return await review()
        except ApiError as error:
            if time.monotonic() - self._complained_at > _COMPLAINT_SECONDS:
                self._complained_at = time.monotonic()
                log.warning("refusing callers whose credentials cannot be reviewed", error=error)
            raise NotYet("the API server could not review your credentials") from None
