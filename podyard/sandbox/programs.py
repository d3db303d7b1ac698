"""Fetches the programs that a sandbox runs, once, into the user's cache.

They are put together in a staging folder that is renamed when whole, so an interrupted fetch
leaves nothing that looks usable. A lock makes concurrent callers wait for one fetch.
"""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from podyard.errors import BadInput, Unreachable
from podyard.text import one_line

KUBERNETES_VERSION = "1.34"
_CHANNEL = "conda-forge"
_PACKAGES = (
    f"kubernetes-server {KUBERNETES_VERSION}.*",
    f"kubernetes-client {KUBERNETES_VERSION}.*",
    "etcd",
    "redis-server >=7.2",
)


def cached(name: str) -> Path | None:
    """Return the program of that name, if an earlier fetch brought it."""
    program = _prefix() / "bin" / name
    return program if os.access(program, os.X_OK) else None


def fetch() -> Path:
    """Return the folder that holds the programs. Only the first call needs the network."""
    return fetch_into(_prefix(), _PACKAGES, f"Kubernetes {KUBERNETES_VERSION}, etcd and Redis")


def fetch_into(prefix: Path, packages: Sequence[str], what: str) -> Path:
    """Install packages in `prefix` unless it exists, and return the folder of their programs."""
    try:
        if not prefix.exists():
            _fetch_under_lock(prefix, packages, what)
    except OSError as error:
        raise BadInput(
            f"cannot keep the sandbox's programs in {prefix.parent}: {error.strerror}; "
            "set XDG_CACHE_HOME to use another folder"
        ) from None
    return prefix / "bin"


def _prefix() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "podyard", f"programs-{KUBERNETES_VERSION}").absolute()


def _fetch_under_lock(prefix: Path, packages: Sequence[str], what: str) -> None:
    try:
        from podyard.sandbox import conda  # optional, and slow to import
    except ModuleNotFoundError:
        raise BadInput(
            "the sandbox needs podyard's `sandbox` extra: in the checkout, run "
            "pip install '.[sandbox]'"
        ) from None
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(prefix.parent / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say("Waiting for another podyard that is fetching the sandbox's programs")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if prefix.exists():
            return
        _say(f"Fetching {what}, once, into {prefix}")
        staging = prefix.parent / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            asyncio.run(conda.install(_CHANNEL, packages, staging, prefix))
        except Exception as error:  # rattler's exceptions have no common base
            cause = one_line(error)[:500]
            raise Unreachable(
                f"cannot fetch the sandbox's programs from {_CHANNEL}: {cause}"
            ) from None
        else:
            (staging / "prefix").rename(prefix)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
