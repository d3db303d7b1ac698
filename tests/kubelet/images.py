"""Makes images with no container engine."""

import hashlib
import io
import json
import subprocess
import tarfile

from tests.kubelet import runtime


def busybox_layer(folder):
    """Return a layer, written in the folder, that holds busybox under each of its names."""
    busybox, layer = runtime.folder() / "bin/busybox", folder / "busybox-layer.tar"
    with tarfile.open(layer, "w") as archive:
        archive.add(busybox, "bin/busybox")
        for name in subprocess.check_output([busybox, "--list"], text=True).split():
            if name != "busybox":
                link = tarfile.TarInfo(f"bin/{name}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                archive.addfile(link)
    return layer


def save(file, images):
    """Write what `docker save` would. `images` gives each name its layers' files and its config."""
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    digests, manifest = {}, []
    with tarfile.open(file, "w") as archive:
        for layer in {layer for layers, _ in images.values() for layer in layers}:
            archive.add(layer, layer.name)
            with layer.open("rb") as data:
                digests[layer] = f"sha256:{hashlib.file_digest(data, 'sha256').hexdigest()}"
        for number, (name, (layers, config)) in enumerate(images.items()):
            rootfs = {"type": "layers", "diff_ids": [digests[layer] for layer in layers]}
            whole = {"architecture": architecture, "os": "linux", "config": config}
            _add_json(archive, f"{number}.json", whole | {"rootfs": rootfs})
            names = [layer.name for layer in layers]
            manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": names})
        _add_json(archive, "manifest.json", manifest)


def _add_json(archive, name, value):
    data = json.dumps(value).encode()
    entry = tarfile.TarInfo(name)
    entry.size = len(data)
    archive.addfile(entry, io.BytesIO(data))
