"""Reads the settings again on SIGHUP and when their file changes. A bad file changes nothing."""

import asyncio
import logging
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import fields, replace
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.core.context import Component
from podyard.errors import BadInput, PodyardError
from podyard.logs import Log
from podyard.settings.schema import RELOADABLE, Settings
from podyard.settings.sources import Sources
from podyard.tasks import in_thread, to_tick
from podyard.workers.pool import Pool

log = Log(__name__)

_POLL_SECONDS = 2.0

_Contents = str | tuple[str]  # a file's text, or in a tuple why it cannot be read


class Reloader(Component):
    """Applies `threadiness`, the log level and the sharing settings, and warns of other changes.

    Workers answer checks by the sharing settings in the leader's journal, so none is restarted.
    """

    def __init__(
        self, sources: Sources, pool: Pool, on_sharing: Callable[[Settings], None] | None = None
    ) -> None:
        self._sources, self._pool, self._on_sharing = sources, pool, on_sharing
        self._hung_up = asyncio.Event()
        self._refused = False
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._hung_up.set)

    async def run(self) -> None:
        """Follow the file by its text, since a mounted ConfigMap changes by swapping a link."""
        before: _Contents = self._sources.first_text
        tried: _Contents = before
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(to_tick(_POLL_SECONDS) if self._sources.file else None):
                    await self._hung_up.wait()
            asked = self._hung_up.is_set()
            self._hung_up.clear()
            text = await in_thread(self._read)
            # A change must be seen twice, since the first half of a tree is often a valid tree.
            if asked or text == before != tried:
                await self._reload(text)
                tried = text
            before = text

    def metrics(self) -> Iterable[Metric]:
        """Return whether the file is bad, which would also stop the next start."""
        text = "1 while the settings file is refused, and the old settings stay."
        return [GaugeMetricFamily("podyard_settings_refused", text, value=self._refused)]

    def _read(self) -> _Contents:
        try:
            return self._sources.read_again()
        except BadInput as error:
            return (str(error),)

    async def _reload(self, text: _Contents) -> None:
        try:
            if isinstance(text, tuple):
                raise BadInput(*text)
            wanted = await in_thread(lambda: self._sources.parse(text))
        except PodyardError as error:
            self._refused = True
            log.error("keeping the old settings", error=error)
        else:
            self._refused = False
            self._apply(wanted)

    def _apply(self, wanted: Settings) -> None:
        old = self._pool.settings
        level = replace(old.log, level=wanted.log.level)
        new = replace(old.reloaded(wanted), threadiness=wanted.threadiness, log=level)
        logging.getLogger("podyard").setLevel(new.log.level.upper())
        self._pool.adopt(new)
        if self._on_sharing and any(getattr(old, n) != getattr(new, n) for n in RELOADABLE):
            self._on_sharing(new)
        log.info(
            "reloaded", threadiness=new.threadiness, log_level=new.log.level, shares=len(new.shares)
        )
        left = [
            f.encode_name for f in fields(new) if getattr(new, f.name) != getattr(wanted, f.name)
        ]
        if left:
            log.warning("some changed settings need a restart", settings=",".join(left))
