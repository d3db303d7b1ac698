"""Tunes Python's cycle collector for a process that makes many objects and few cycles."""

import ctypes
import gc
import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SWEEP_SECONDS = 300
_LARGE_HEAP = 1_000_000  # blocks; going over more would stop the process for a tenth of a second
_GROWTH = 1.5
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)  # only glibc has or needs it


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

    In a large heap, whatever survives one collection is left out of the later ones, so that each
    is short. All of it is gone over again only when the heap has grown by half.

    Free memory then goes back to the system. By itself, malloc gives back only the end of its heap.
    """

    def freeze_if_large(phase: str, _: object) -> None:
        if phase == "stop" and sys.getallocatedblocks() > _LARGE_HEAP:
            gc.freeze()

    def sweep() -> None:
        least = math.inf
        while True:
            time.sleep(_SWEEP_SECONDS)
            if sys.getallocatedblocks() > max(_GROWTH * least, _LARGE_HEAP):
                gc.unfreeze()
                least = math.inf
            gc.collect()
            _malloc_trim(0)
            least = min(least, sys.getallocatedblocks())

    gc.callbacks.append(freeze_if_large)
    threading.Thread(target=sweep, name="collector", daemon=True).start()
