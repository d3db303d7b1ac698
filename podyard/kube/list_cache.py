"""Lists kinds that are seldom needed on demand, in place of watching them."""

import asyncio
import time
from collections import defaultdict
from typing import Any

from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.watch import list_all
from podyard.model.kinds import Kind, T

_FRESH_SECONDS = 1.0


class ListCache:
    """Keeps each list for a second, so that no number of callers can use up the rate limit."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._lists: dict[str, tuple[float, list[Any] | ApiError]] = {}  # with their expiry
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, kind: Kind[T]) -> list[T] | None:
        """Return every object of a kind, or None if we may not list it. Raises ApiError."""
        async with self._locks[kind.path]:
            expiry, found = self._lists.get(kind.path, (0.0, []))
            if time.monotonic() >= expiry:
                try:
                    events, _ = await list_all(self._api, kind)
                    found = [event.item for event in events if event.item is not None]
                except ApiError as error:
                    found = error
                self._lists[kind.path] = time.monotonic() + _FRESH_SECONDS, found
        if not isinstance(found, ApiError):
            return found
        if found.status not in (403, 404):
            raise ApiError(found.status, f"cannot list {kind.plural}: {found}")
        return None if found.status == 403 else []  # a kind that is not installed has no objects
