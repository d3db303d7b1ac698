"""Keeps a copy of every object of one kind up to date by list and watch, whatever goes wrong."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from typing import Any, Generic

from podyard.backoff import backoff
from podyard.kube.api import Api, Query
from podyard.kube.errors import ApiError
from podyard.kube.watch import WatchEvent, list_in_parts, read_one, watch
from podyard.logs import Log
from podyard.model.kinds import Kind, T
from podyard.tasks import wait_for_event

log = Log(__name__)

# A watch that lasted this long, or that brought news, was a good one however it ended. The server
# cuts watches in a burst of writes, which is the worst time to back off.
_SETTLED_SECONDS = 0.9
_FIRST_LOOK, _LONGEST_LOOK = 0.5, 30.0  # seconds between looks for a kind that is missing


class Informer(Generic[T]):
    """A cache of the objects of one kind, which tells its subscribers of each change."""

    def __init__(self, api: Api, kind: Kind[T], only: Query | None = None) -> None:
        self.kind = kind
        self.items: dict[str, T] = {}  # by UID
        self.version = 0  # every change up to here has been applied
        self.listed = 0  # the version of the last list, before which changes may have been missed
        self.newest = 0  # the version of the last change seen; a bookmark does not move it
        self.synced = asyncio.Event()
        self.problem: str | None = "not listed yet"  # why it may be out of date
        # The first list is cheaper to apply once these have theirs, but it does not wait for them.
        self.best_after: list[Informer[Any]] = []
        self._ahead: dict[str, int] = {}  # by UID: the versions looked up before the watch had them
        self._api = api
        self._only = only
        self._subscribers: list[tuple[Callable[[T], None], Callable[[T], None]]] = []
        self._on_recovery: list[Callable[[], None]] = []

    def subscribe(self, changed: Callable[[T], None], deleted: Callable[[T], None]) -> None:
        """Have `changed` called for each new or changed object, and `deleted` for each that goes.

        `deleted` gets the object's last state, or the last that we saw if the end was missed.
        """
        self._subscribers.append((changed, deleted))

    def on_recovery(self, call: Callable[[], None]) -> None:
        """Have `call` made whenever `problem` clears."""
        self._on_recovery.append(call)

    async def look_up(self, name: str, namespace: str = "") -> None:
        """Read one object, and take it in if the watch has yet to show it. Raises ApiError."""
        event = await read_one(self._api, self.kind, name, namespace)
        if event and event.version > max(self.version, self._ahead.get(event.uid, 0)):
            self._ahead[event.uid] = event.version
            self._apply(event)

    def repeat(self, uid: str) -> None:
        """Show the object to the subscribers again."""
        item = self.items[uid]
        self._apply(WatchEvent(item.version, uid, item, deleted=False))

    async def run(self) -> None:
        """List and watch until cancelled, with a backoff after failures."""
        failures = 0
        expired = True
        while True:
            began, version = time.monotonic(), self.version
            retry_after = 0.0
            try:
                if expired:
                    await self._list()
                    expired = False
                    began, version = time.monotonic(), self.version
                await self._watch()
            except ApiError as error:
                expired = expired or error.status == 410 or "Too large resource" in str(error)
                retry_after = error.retry_after
                if await self._waited_out(error):
                    expired = True
                    continue
                if str(error) != self.problem and not self._api.outage_logged:
                    log.warning("watch interrupted", kind=self.kind.plural, error=error)
                    self._api.outage_logged = not error.status
                self.problem = str(error)
            good = self.version > version or time.monotonic() - began > _SETTLED_SECONDS
            failures = 0 if good else failures + 1
            await asyncio.sleep(max(retry_after, backoff(failures, 0.1, 3.0) if failures else 0))

    async def _waited_out(self, error: ApiError) -> bool:
        """Wait after an expected error and return True to list again, or else return False."""
        return False

    async def _list(self) -> None:
        if self.synced.is_set() or self.items:
            await self._list_again()
        else:
            await self._list_first()
        self.synced.set()
        self._recover()

    async def _list_first(self) -> None:
        """Apply the objects as they arrive, since nothing acts on them until `synced` is set."""
        held: deque[list[WatchEvent[T]]] = deque()
        try:
            async with aclosing(list_in_parts(self._api, self.kind, self._only)) as parts:
                async for events, version in parts:
                    self.version = self.listed = version
                    held.append(events)
                    if all(each.synced.is_set() for each in self.best_after):
                        await self._apply_parts(held)
        except ApiError:
            self.version = 0
            raise
        await self._apply_parts(held)

    async def _apply_parts(self, parts: deque[list[WatchEvent[T]]]) -> None:
        while parts:
            for event in parts.popleft():
                self._apply(event)
            if parts:
                await asyncio.sleep(0)

    async def _list_again(self) -> None:
        """Apply all that has changed at once, so that nothing acts on half a list."""
        found: list[WatchEvent[T]] = []
        seen: set[str] = set()
        listed = 0
        async with aclosing(list_in_parts(self._api, self.kind, self._only)) as parts:
            async for events, version in parts:
                listed = version
                seen.update(event.uid for event in events)
                found += filter(self._is_news, events)
        self.version = self.listed = listed
        # Deletions go first: a new object may have taken the name of an old one.
        self._forget_passed()
        self._drop(set(itertools.filterfalse(seen.__contains__, self.items)) - self._ahead.keys())
        for event in filter(self._is_news, found):
            self._apply(event)

    def _is_news(self, event: WatchEvent[T]) -> bool:
        known = self.items.get(event.uid)
        return known is None or known.version != event.version

    async def _watch(self) -> None:
        async with aclosing(watch(self._api, self.kind, self.version, self._only)) as batches:
            async for events in batches:
                for event in events:
                    self.version = event.version
                    if event.uid:
                        self._apply(event)
                self._forget_passed()
                self._recover()

    def _forget_passed(self) -> None:
        if self._ahead:
            self._ahead = {uid: at for uid, at in self._ahead.items() if at > self.version}

    def _drop(self, uids: set[str]) -> None:
        for uid in uids:
            self._apply(WatchEvent(self.items[uid].version, uid, None, deleted=True))

    def _recover(self) -> None:
        if self.problem is not None:
            self.problem = None
            for call in self._on_recovery:
                try:
                    call()
                except Exception:
                    log.exception("cannot handle a recovery", kind=self.kind.plural)

    def _apply(self, event: WatchEvent[T]) -> None:
        if self._ahead and event.version < self._ahead.get(event.uid, 0):
            return
        self.newest = max(self.newest, event.version)
        item = event.item
        if event.deleted:
            known = self.items.pop(event.uid, None)
            item = item or known
        elif item is not None:
            self.items[event.uid] = item
        if item is None:
            return
        for changed, deleted in self._subscribers:
            try:
                (deleted if event.deleted else changed)(item)
            except Exception:
                log.exception("cannot handle an object", kind=self.kind.plural, uid=event.uid)


class OptionalInformer(Informer[T]):
    """An informer of a kind that we can do without, whose API and permission may come and go.

    It is `synced` once it is listed or known to be missing, since a list that fails does not show
    that there are no objects. A custom resource can fail for good while the cluster is well, as
    when its conversion webhook is gone. So that is `synced` after its first try, however that ends.
    """

    def __init__(self, api: Api, kind: Kind[T], only: Query | None = None) -> None:
        super().__init__(api, kind, only)
        self.missing: str | None = None  # why it cannot be read, in words for a pod's owner
        self.has_listed = False
        self._said = ""
        self._looks = 0
        self._hurry = asyncio.Event()

    @property
    def is_behind(self) -> bool:
        """Return whether there may be objects or changes that it should have and has not."""
        return self.problem is not None and self.missing is None

    def expect(self) -> None:
        """Look again soon if the kind is missing, since something refers to it.

        It is cheap to repeat.
        """
        if self.missing and self._looks > 2:
            self._looks = 0
            self._hurry.set()

    async def _waited_out(self, error: ApiError) -> bool:
        if self.kind.is_custom or error.status in (403, 404):
            self.synced.set()
        name = f"{self.kind.plural}.{self.kind.api_version}"
        if error.status == 404:
            why = f"{name} is not installed"
            self._drop(set(self.items))
        elif error.status == 403:
            why = f"podyard may not list and watch {name}"
        else:
            return False
        if why != self._said:
            say = log.warning if self.problem is None else log.debug
            say("an optional kind is out of reach", why=why)
            self._said = why
        self.missing = self.problem = why
        self._looks += 1
        await wait_for_event(self._hurry, backoff(self._looks, _FIRST_LOOK, _LONGEST_LOOK))
        return True

    def _recover(self) -> None:
        self.missing, self.has_listed = None, True
        super()._recover()
