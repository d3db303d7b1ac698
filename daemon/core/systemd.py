"""Tells systemd that we are ready and alive."""

import asyncio
import os
import re
import socket
from collections.abc import Callable
from contextlib import suppress

from podyard.tasks import to_tick
from podyard.text import one_line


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
