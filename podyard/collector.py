"""Tunes Python's cycle collector for a process that makes many objects and few cycles."""

import gc
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SWEEP_SECONDS = 300


def collect_seldom() -> None:
    """Raise the collector's threshold.

    At the default of every 700 objects, it would go over each batch and each list many times.
    """
    gc.set_threshold(50_000)


@contextmanager
def long_lived() -> Iterator[None]:
    """Keep the collector away, for good, from all that exists by the end of this block.

    Use it around imports. Going over modules frees nothing, and would copy the pages that forked
    processes share.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_by_the_clock() -> None:
    """Start a thread that collects every few minutes.

    A steady process takes hours to reach the raised threshold, and its cycles would pile up
    meanwhile.
    """

    def sweep() -> None:
        while True:
            time.sleep(_SWEEP_SECONDS)
            gc.collect()

    threading.Thread(target=sweep, name="collector", daemon=True).start()
