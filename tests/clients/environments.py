"""Each client's own Python environment, and an image of it for the client's pods.

`python -m tests.clients.environments` fetches them all into the cache, since the confined tests
have no network.
"""

import filecmp
import re
import shutil
from pathlib import Path

from podyard.sandbox import programs
from tests.cluster import helm
from tests.cluster.shipped import ROOT
from tests.kubelet import images, runtime
from tests.slow.debian import run

RECIPES = ROOT / "examples/clients"
# This Python needs only the C library, so an image can hold it. Snakemake uses bash and rsync.
_BASE = ("python 3.11.*", "pip", "uv", "bash", "rsync")
_MORE_OF_LIBC = ("libresolv.so.2", "librt.so.1")
_IMAGES = {
    "snakemake": ("docker.io/snakemake/snakemake:v9.27.2", []),
    "dask": ("ghcr.io/dask/dask:2026.11.0", []),
    "jupyterhub": ("quay.io/jupyterhub/singleuser:6.1", ["jupyterhub-singleuser", "--allow-root"]),
}


def folder(name):
    return programs.fetch().parent.with_name("clients") / name


def search_path(client):
    return f"{folder(client)}/bin:{folder('base')}/bin:/usr/bin:/bin"


def save_images(scratch):
    """Return an archive of stand-ins for the images that the recipes name, under those names."""

    def layer(name, *paths, options=()):
        unneeded = ("--exclude=bin/uv", "--exclude=share/man", "--exclude=share/locale")
        run("tar", "-cf", scratch / f"{name}.tar", *unneeded, *options, *paths)
        return scratch / f"{name}.tar"

    (scratch / "tmp").mkdir()
    libraries = set(
        re.findall(r"(?<=\s)/(?:usr/)?lib\S+", run("ldd", folder("base") / "bin/python"))
    )
    [libc] = (Path(path) for path in libraries if path.endswith("/libc.so.6"))
    libraries |= {str(libc.with_name(name)) for name in _MORE_OF_LIBC}
    busybox = images.busybox_layer(scratch)
    system = layer("system", *libraries, "-C", scratch, "tmp", options=["--dereference"])
    shared = [busybox, system, layer("base", folder("base"))]
    stand_ins = {"docker.io/library/busybox:1.37": ([busybox], {"Env": ["PATH=/bin"]})}
    for client, (image, command) in _IMAGES.items():
        pip = ["PIP_NO_INDEX=1", "PIP_NO_DEPS=1", f"PIP_FIND_LINKS={folder(client)}/wheels"]
        variables = [f"PATH={search_path(client)}", "HOME=/tmp", "USER=root", *pip]
        config = {"Cmd": command, "Env": variables}
        stand_ins[image] = [*shared, layer(client, folder(client))], config
    images.save(scratch / "images.tar", stand_ins)
    return scratch / "images.tar"


def _install(requirements):
    home = folder(requirements.parent.name)
    installed = home / requirements.name
    if installed.exists() and filecmp.cmp(installed, requirements, shallow=False):
        return
    print("Installing", *requirements.read_text().split(), "into", home)
    base = programs.fetch_into(folder("base"), _BASE, "a Python for the clients")
    run(base / "uv", "venv", "--clear", f"--python={base}/python", home)
    options = (f"--python={home}", "--compile-bytecode", f"--requirements={requirements}")
    run(base / "uv", "pip", "install", *options)
    # Snakemake's pods install its storage plug-ins with pip before they start work.
    if plugins := re.findall(r"snakemake-storage-plugin-\S+", requirements.read_text()):
        run(base / "pip", "download", "--no-deps", f"--dest={home}/wheels", *plugins)
    shutil.copy(requirements, installed)


if __name__ == "__main__":
    runtime.prepare()
    helm.program()
    for each in sorted(RECIPES.glob("*/requirements.txt")):
        _install(each)
