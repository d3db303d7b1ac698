"""The entry point of a worker process.

Importing takes most of a start. So a process is spawned before its configuration is known, imports
meanwhile, and then waits for it. This module itself must stay quick to import.
"""

import os
import signal
from contextlib import suppress
from typing import Any

import multiprocess

from podyard.children import die_with
from podyard.collector import collect_by_the_clock, collect_seldom


class SpawnedWorker:
    """Spawns a worker process, which does nothing until it is configured."""

    def __init__(self) -> None:
        spawn = multiprocess.get_context("spawn")
        theirs, self._pipe = spawn.Pipe(duplex=False)
        with theirs:
            # As a daemon, it is not waited for by a parent that fails to start.
            self.process = spawn.Process(target=_main, args=(os.getpid(), theirs), daemon=True)
            self.process.start()

    def configure(self, config: object) -> None:
        """Send the process its configuration. This may block until its imports are done."""
        with suppress(BrokenPipeError), self._pipe:  # its exit status tells of that
            self._pipe.send(config)


def spawn_workers(count: int) -> list[SpawnedWorker]:
    """Spawn as many of `count` workers as can be started now.

    The pool tries again for the rest, and says why it fails.
    """
    spawned: list[SpawnedWorker] = []
    with suppress(OSError):
        spawned.extend(SpawnedWorker() for _ in range(count))
    return spawned


def _main(parent: int, pipe: Any) -> None:
    die_with(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops us in turn
    collect_seldom()
    collect_by_the_clock()
    from podyard.workers import process

    with suppress(EOFError):  # the parent did not need us after all
        with pipe:
            config = pipe.recv()
        process.main(config)
