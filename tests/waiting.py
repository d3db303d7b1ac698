"""Tests wait for conditions, never for a fixed time."""

import time


def wait_for(condition, what, timeout=30):
    """Call `condition` until it returns something true, and return that."""
    began, pause = time.monotonic(), 0.005
    while not (value := condition()):
        if (waited := time.monotonic() - began) > timeout:
            raise AssertionError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, max(0.1, waited / 20))
    return value
