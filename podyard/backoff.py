"""Computes how long to wait before a retry."""

import random


def backoff(failures: int, first: float, most: float) -> float:
    """Return the seconds to wait after `failures` in a row.

    The wait doubles each time, with jitter so that callers drift apart.
    """
    doubled = first * 2.0 ** min(failures - 1, 30)
    return min(doubled, most) * random.uniform(0.8, 1.0)
