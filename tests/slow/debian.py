"""A minimal Debian with systemd, buildah and Redis, and the wheels that podyard needs.

`python -m tests.slow.debian` fetches both into the cache, since the confined tests have no network.
"""

import configparser
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from podyard.sandbox import programs
from tests.cluster import helm
from tests.cluster.shipped import ROOT
from tests.cluster.test_install import copy_for_an_image
from tests.kubelet import runtime

_PACKAGES = "systemd,systemd-container,dbus,python3-venv,redis-server,buildah,netavark"


def run(*command, **options):
    """The output of a command that must succeed."""
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{words}\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout.strip()


def disposable_copy(name):
    """Mount a writable view of the tree, with the source in /src. It ends with the confinement."""
    assert os.getppid() == 1, "this runs only in namespaces of its own, so use its make target"
    home = Path("/run", name)
    root = home / "root"
    for part in ("root", "upper", "work"):
        (home / part).mkdir(parents=True)
    layers = f"lowerdir={_cached('debian')},upperdir={home}/upper,workdir={home}/work"
    run("mount", "--no-mtab", "-t", "overlay", "-o", layers, "overlay", root)
    shutil.copytree(_cached("wheels"), root / "wheels")
    (root / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    (root / "usr/bin/python").symlink_to("python3")
    for enabled in root.glob("etc/systemd/system/*.wants"):
        shutil.rmtree(enabled)
    copy_for_an_image(root / "src")
    shutil.copytree(ROOT / "systemd", root / "src/systemd")
    shutil.copy(ROOT / "Dockerfile", root / "src")
    return root


def _cached(name):
    return programs.fetch().parent.with_name(name)


def _fetch():
    runtime.prepare()
    helm.program()
    if not _cached("debian").exists():
        print("Fetching a minimal Debian, once, into", _cached("debian"))
        with tempfile.TemporaryDirectory(dir=_cached("debian").parent) as scratch:
            run("apt-get", "download", "debootstrap", cwd=scratch)
            run("dpkg", "-x", *Path(scratch).glob("*.deb"), scratch)
            run(
                *("unshare", "--mount", "--pid", "--fork", "--kill-child"),
                *(f"{scratch}/usr/sbin/debootstrap", "--variant=minbase", f"--include={_PACKAGES}"),
                *("bookworm", f"{scratch}/tree"),
                env=os.environ | {"DEBOOTSTRAP_DIR": f"{scratch}/usr/share/debootstrap"},
            )
            Path(scratch, "tree").rename(_cached("debian"))
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    # Debian's Python is 3.11.2, for which redis-py needs async-timeout.
    needs = [*setup["options"]["install_requires"].split(), "setuptools", "async-timeout"]
    target = ("--python-version=3.11", "--only-binary=:all:", f"--dest={_cached('wheels')}")
    run(sys.executable, "-m", "pip", "download", *target, *needs)


if __name__ == "__main__":
    _fetch()
