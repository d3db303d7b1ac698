"""A large heap is left out of collections, but its garbage is not kept for ever."""

import subprocess
import sys

PROGRAM = """
import gc, threading, time, weakref
from podyard import collector

class Cycle:
    def __init__(self):
        self.itself = self

due, asleep = threading.Semaphore(0), threading.Semaphore(0)
time.sleep = lambda _: (asleep.release(), due.acquire())

def sweep():
    due.release()
    asleep.acquire()

collector._LARGE_HEAP = 200_000
collector.collect_seldom()
collector.collect_by_the_clock()
asleep.acquire()
heap, old = [[] for _ in range(200_000)], Cycle()
sweep()
old, young = weakref.ref(old), weakref.ref(Cycle())
sweep()
print(len(gc.get_objects()) < 1000, young() is None, old() is None)
heap += [[] for _ in range(200_000)]
sweep()
print(old() is None)
"""


def test_old_garbage_in_a_large_heap_goes_once_the_heap_has_grown():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, timeout=120)
    assert output == "True True False\nTrue\n"
