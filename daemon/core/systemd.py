"""Reloads settings on SIGHUP, and tells systemd that we are ready and alive."""

import asyncio
import logging
import os
import re
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import fields, replace

from podyard.errors import PodyardError
from podyard.logs import Log
from podyard.settings.schema import Settings
from podyard.tasks import to_tick
from podyard.text import one_line
from podyard.workers.pool import Pool

log = Log(__name__)

Reread = Callable[[], Settings]


def reload_on_hangup(pool: Pool, reread: Reread) -> None:
    """Apply a new `threadiness` and log level on SIGHUP, and warn of any other change."""

    def reload() -> None:
        try:
            wanted = reread()
        except PodyardError as error:
            log.error("keeping the old settings", error=error)
            return
        old = pool.settings
        new = replace(
            old, threadiness=wanted.threadiness, log=replace(old.log, level=wanted.log.level)
        )
        logging.getLogger("podyard").setLevel(new.log.level.upper())
        pool.adopt(new)
        log.info("reloaded", threadiness=new.threadiness, log_level=new.log.level)
        left = [
            f.encode_name for f in fields(new) if getattr(new, f.name) != getattr(wanted, f.name)
        ]
        if left:
            log.warning("some changed settings need a restart", settings=",".join(left))

    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload)


async def report_to_systemd(status: Callable[[], tuple[bool, str]]) -> None:
    """Send systemd the readiness and text that `status` returns, and feed its watchdog.

    This runs on the loop that does the work, so the watchdog starves if that loop hangs.
    """
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    watchdog = os.environ.get("WATCHDOG_USEC", "")
    interval = min(int(watchdog) / 3e6, 0.5) if watchdog.isdecimal() else 0.5
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as link:

        def send(*lines: str) -> None:
            with suppress(OSError):
                link.sendto("\n".join(lines).encode(), re.sub("^@", "\0", address))

        try:
            while True:
                ready, text = status()
                send("WATCHDOG=1", f"STATUS={one_line(text)}", *(["READY=1"] if ready else []))
                await asyncio.sleep(to_tick(interval))
        finally:
            send("STOPPING=1")
