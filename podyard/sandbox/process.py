"""Runs a program in the background, and explains its failure by the end of its log."""

import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from podyard import children
from podyard.errors import Unreachable

START_SECONDS = 90.0


class Process:
    """A program that starts at once and writes to `log`.

    It cannot outlive the thread that made it.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        environment: Mapping[str, str] | None = None,
        grace: float = 0.0,
    ) -> None:
        self.name = name
        self.log = log
        self._grace = grace
        with log.open("ab") as output:
            try:
                self.child = children.start(
                    [str(word) for word in command],
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    cwd=log.parent,
                    env=environment,
                )
            except OSError as error:
                raise Unreachable(f"cannot run {command[0]}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        """Return whether it has not ended."""
        return self.child.poll() is None

    def check(self) -> None:
        """Raise if it has ended."""
        if not self.running:
            raise self._failure(f"ended with status {self.child.returncode}")

    def wait_until(self, ready: Callable[[], bool], seconds: float = START_SECONDS) -> None:
        """Poll until `ready` is true. Raises Unreachable if the program ends or the time is up."""
        deadline = time.monotonic() + seconds
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {seconds:.0f} s")
            time.sleep(0.05)

    def stop(self) -> None:
        """End the program, and kill it once its grace period is over."""
        children.stop(self.child, self._grace)

    def _failure(self, what: str) -> Unreachable:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        log_end = f"; its log ends: {lines[-1][:500]}" if lines else ""
        return Unreachable(f"{self.name} {what}{log_end}")


def interrupt_on_signals() -> None:
    """Have SIGTERM and a closed terminal act as Ctrl-C, so that every `with` block cleans up."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` has it ignored
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # nohup means what it says
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
