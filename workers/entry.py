"""Where a worker process begins.

Importing takes most of a start. So a process is spawned before its parent knows what to tell it,
imports meanwhile, and then waits for its orders. This module itself must stay quick to import.
"""

import os
import signal
from contextlib import suppress
from typing import Any

import multiprocess

from podyard.children import die_with
from podyard.collector import collect_by_the_clock, collect_seldom


class Recruit:
    """A worker process that has no orders yet, and does nothing without them."""

    def __init__(self) -> None:
        spawn = multiprocess.get_context("spawn")
        theirs, self._pipe = spawn.Pipe(duplex=False)
        with theirs:
            # As a daemon, it is not waited for by a parent that fails to start.
            self.process = spawn.Process(target=_main, args=(os.getpid(), theirs), daemon=True)
            self.process.start()

    def brief(self, orders: object) -> None:
        """It may block until the process has done its imports."""
        with suppress(BrokenPipeError), self._pipe:  # its exit status tells of that
            self._pipe.send(orders)


def recruit(count: int) -> list[Recruit]:
    """As many as can be started now. The pool tries again for the rest, and says why it fails."""
    recruits: list[Recruit] = []
    with suppress(OSError):
        recruits.extend(Recruit() for _ in range(count))
    return recruits


def _main(parent: int, pipe: Any) -> None:
    die_with(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops us in turn
    collect_seldom()
    collect_by_the_clock()
    from podyard.workers import process

    with suppress(EOFError):  # the parent did not need us after all
        with pipe:
            orders = pipe.recv()
        process.main(orders)
