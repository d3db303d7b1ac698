"""What processes cost, as /proc tells it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from podyard.workers.entry import PROCESS_NAME

Pids = Mapping[str, int]  # by a name for the report

_TICKS = os.sysconf("SC_CLK_TCK")


def of_daemon(pid: int) -> dict[str, int]:
    """A supervisor and its children."""
    found, workers = {"supervisor": pid}, 0
    for child in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
        with suppress(OSError):  # it has just ended
            if int(_stat(child)[1]) != pid:
                continue
            command = Path(f"/proc/{child}/cmdline").read_text()
            if Path(f"/proc/{child}/comm").read_text().strip() == PROCESS_NAME:
                workers += 1
                found[f"worker {workers}"] = child
            else:
                found["resource tracker" if "resource_tracker" in command else "Redis"] = child
    return found


def cpu_seconds(pids: Pids, since: Mapping[str, float] | None = None) -> dict[str, float]:
    """User and system time, from an earlier reading or else from the process's start."""
    return {
        name: sum(map(int, _stat(pid)[11:13])) / _TICKS - (since or {}).get(name, 0)
        for name, pid in pids.items()
    }


def pss(pid: int) -> float:
    """In MB, as are the next two. A page that is shared is divided among those who share it."""
    return _megabytes(pid, "smaps_rollup", "Pss")


def peak_resident(pid: int) -> float:
    return _megabytes(pid, "status", "VmHWM")


def heap(pid: int) -> float:
    """Anonymous resident memory. Unlike PSS, it does not move when other programs come and go."""
    return _megabytes(pid, "status", "RssAnon")


def _stat(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _megabytes(pid: int, file: str, field: str) -> float:
    after = Path(f"/proc/{pid}/{file}").read_text().partition(f"\n{field}:")[2]
    return int(after.split()[0]) * 1024 / 1e6
