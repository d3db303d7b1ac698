"""The entry point of a worker process, which starts first and is configured later.

Importing takes most of a start, and the parent needs the same modules. So the first workers are
forked, and share that time and memory. Later ones are spawned afresh, since a process that has
threads cannot safely fork.
"""

import importlib
import os
import signal
from contextlib import suppress
from typing import Any, Literal

import multiprocess

from podyard import children
from podyard.collector import collect_by_the_clock, collect_seldom, long_lived
from podyard.settings.schema import Settings

PROCESS_NAME = "podyard-worker"


class SpawnedWorker:
    """Starts a worker process, which does nothing until it is configured."""

    def __init__(self, method: Literal["fork", "spawn"] = "spawn") -> None:
        context = multiprocess.get_context(method)
        theirs, self._pipe = context.Pipe(duplex=False)
        with theirs:
            # As a daemon, it is not waited for by a parent that fails to start.
            self.process = context.Process(target=_main, args=(os.getpid(), theirs), daemon=True)
            self.process.start()

    def configure(self, config: object) -> None:
        """Send the process its configuration. This may block until its imports are done."""
        with suppress(BrokenPipeError), self._pipe:  # its exit status tells of that
            self._pipe.send(config)


def first_workers(settings: Settings) -> list[SpawnedWorker]:
    """Start as many of the workers as can be now. Call it before any thread has been started.

    The pool tries again for the rest, and says why it fails.
    """
    forking = not settings.plugins  # a plug-in may have started threads as it was loaded
    if forking:
        importlib.import_module("podyard.workers.process")
    started: list[SpawnedWorker] = []
    with suppress(OSError):
        for _ in range(settings.threadiness):
            started.append(SpawnedWorker("fork" if forking else "spawn"))
    return started


def _main(parent: int, pipe: Any) -> None:
    children.die_with(parent)
    children.take_name(PROCESS_NAME)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops us in turn
    collect_seldom()
    collect_by_the_clock()
    with long_lived():
        from podyard.workers import process

    with suppress(EOFError):  # the parent did not need us after all
        with pipe:
            config = pipe.recv()
        process.main(config)
