"""Starts child processes that cannot outlive their parent, even one ended by SIGKILL."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_prctl = ctypes.CDLL(None).prctl


def die_with(parent: int, how: signal.Signals = signal.SIGKILL) -> None:
    """Have the kernel signal this process when the thread that started it ends."""
    _prctl(_PR_SET_PDEATHSIG, int(how))
    if os.getppid() != parent:  # it ended before we asked
        os._exit(1)


def take_name(name: str) -> None:
    """Have `ps` and `top` show this process by a name of up to 15 characters."""
    _prctl(_PR_SET_NAME, name.encode())


def start(
    command: Sequence[str], how: signal.Signals = signal.SIGKILL, **options: Any
) -> subprocess.Popen[bytes]:
    """Start a program. Call it from a thread that lasts as long as the program should.

    The child has a session of its own, so Ctrl-C reaches only us and we choose the order to stop.
    """
    parent = os.getpid()
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.Popen(
        command, start_new_session=True, preexec_fn=lambda: die_with(parent, how), **options
    )


def stop(child: subprocess.Popen[bytes], grace: float) -> None:
    """Send a child SIGTERM, and kill it if it has not ended after `grace` seconds."""
    child.terminate()
    try:
        child.wait(grace)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
