"""Provides ports and folders for throwaway servers."""

import fcntl
import os
import random
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Below the range that Linux gives to outgoing connections, so that none of those takes the port
# before its server starts, or while it restarts.
_PORTS = range(12000, 32000)
_PREFIX = "podyard-sandbox-"
_MEMORY = Path("/dev/shm")
_BYTES_NEEDED = 2**30


def free_port() -> int:
    """Return a loopback port that nothing listens on."""
    for port in random.SystemRandom().sample(_PORTS, 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no free port on 127.0.0.1")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a private folder, in memory if there is space.

    If we are killed, the next call removes it.
    """
    in_memory = os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free > _BYTES_NEEDED
    parent = _MEMORY if in_memory else Path(tempfile.gettempdir())
    _remove_abandoned(parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as folder,
        open(Path(folder, "unlocked"), "w") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.rename(lock.name, Path(folder, "lock"))  # only now may others judge us by it
        yield Path(folder)


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use, or someone else has just removed it
            if folder.lstat().st_uid == os.getuid():
                with open(folder / "lock") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
