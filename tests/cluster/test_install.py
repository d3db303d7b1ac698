"""podyard as others install it: from a wheel or a git URL, and run far from the checkout.

Each gets a new virtual environment, which borrows the dependencies of the tests' own.
"""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from podyard.sandbox.daemon import clean_environment
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port
from tests.builders import node_manifest, pod_manifest
from tests.waiting import wait_for

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--no-cache-dir"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]


def copy_for_an_image(target):
    """What .dockerignore lets through, so that a file missing there fails these tests too."""
    target.mkdir()
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        for path in ROOT.glob(line[1:]) if line.startswith("!") else ():
            copy = target / path.relative_to(ROOT)
            copy.parent.mkdir(exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, copy, True, shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(path, copy)
    return target


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = copy_for_an_image(folder / "source")
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, source], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url(tmp_path):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    source = copy_for_an_image(tmp_path / "source")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ("init -q", "add .", "commit -qm all --no-gpg-sign --no-verify"):
        subprocess.run([*git, *words.split()], check=True)
    return f"git+{source.as_uri()}"


def test_the_wheel_holds_every_source_file_and_nothing_else(wheel):
    expected = {
        Path("podyard", folder.removeprefix("podyard"), path.relative_to(ROOT / folder)).as_posix()
        for folder in ("podyard", "daemon", "workers", "config")
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert held == expected
    assert {"podyard/config/podyard.yaml", "podyard/config/rbac.yaml"} <= held


def install_from(origin, tmp_path):
    """Return a new virtual environment that imports podyard from its own packages."""
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    packages = next(home.glob("lib/*/site-packages"))
    # Python does not read the .pth files of a folder added this way, so the checkout stays hidden.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = [*PIP, "--python", python, "install", *OFFLINE, "--ignore-installed"]
    subprocess.run([*install, origin], check=True)
    where = [python, "-c", "import podyard.daemon; print(podyard.daemon.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, text=True).startswith(str(packages))
    return home


@pytest.mark.long
def test_it_installs_from_a_git_url(git_url, tmp_path):
    program = install_from(git_url, tmp_path) / "bin/podyard"
    assert "version" in subprocess.check_output([program, "--version"], text=True)


def test_an_installed_copy_binds_a_pod(wheel, tmp_path, control_plane, kube):
    home = install_from(wheel, tmp_path)
    kube.create_many([node_manifest("a"), pod_manifest("p")])
    command = [home / "bin/podyard", "run", f"--kubeconfig={control_plane.kubeconfig}"]
    command += [f"--state-dir={tmp_path}/state", f"--listen=127.0.0.1:{free_port()}"]
    with Process("podyard", command, tmp_path / "log", clean_environment(), 15) as daemon:
        assert wait_for(lambda: daemon.check() or kube.node_of("p"), "the bind") == "a"
    assert daemon.child.returncode == 0
