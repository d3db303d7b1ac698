"""A fork is safe only while the process has one thread, so no earlier import may start another."""

import subprocess
import sys

_START = """
import os
from podyard.cli import options, run
from podyard.settings.plugins import PluginSettings
from podyard.settings.schema import Settings

os.register_at_fork(before=lambda: print(len(os.listdir("/proc/self/task")), flush=True))
with options.becoming_daemon():
    from podyard.workers.entry import first_workers

    assert len(first_workers(Settings(threadiness=2))) == 2
    plugin = PluginSettings("node-metric", {"annotation": "load", "hard": "1"})
    assert len(first_workers(Settings(threadiness=1, plugins=(plugin,)))) == 1
"""


def test_workers_are_forked_from_a_lone_thread_and_never_beside_a_plugin():
    threads_at_each_fork = subprocess.check_output([sys.executable, "-c", _START], timeout=60)
    assert threads_at_each_fork.split() == [b"1", b"1"]
