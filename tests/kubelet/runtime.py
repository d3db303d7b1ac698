"""containerd, runc and busybox from apt: unpacked in a cache, and not installed."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from podyard.sandbox import programs

CONFINE = ["sh", str(Path(__file__).with_name("confine.sh"))]
_PACKAGES = ("containerd", "runc", "busybox-static", "containernetworking-plugins")


class Unavailable(Exception):
    """This machine cannot run a kubelet."""


def folder():
    return programs.fetch().parent.with_name("container-runtime")


def prepare():
    """Everything that needs the network, which the confined tests lack. Raises Unavailable."""
    if os.geteuid() != 0:
        raise Unavailable("a real kubelet needs root")
    _run("confining a kubelet", *CONFINE, "true")
    with folder().with_suffix(".lock").open("w") as lock:  # two test runs may start at once
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder().exists():
            _unpack(folder())


def _unpack(target):
    if not shutil.which("apt-get"):
        raise Unavailable("fetching a container runtime needs apt-get")
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
        _run("reading the package lists", *apt, "update")
        _run("fetching a container runtime", *apt, "download", *_PACKAGES, cwd=scratch)
        for package in Path(scratch).glob("*.deb"):
            _run("unpacking a container runtime", "dpkg", "-x", package, "root", cwd=scratch)
        Path(scratch, "root").rename(target)


def _run(what, *command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{what} failed: {done.stderr.strip()[-300:]}")
