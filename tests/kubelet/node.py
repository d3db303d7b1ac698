"""One real node: containerd and a kubelet. Start it only inside confine.sh."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from podyard.sandbox.process import Process
from tests.kubelet import images, runtime

NODE = "127.0.0.1"  # the API server dials a node's name for logs and attach
IMAGE = "localhost/busybox:test"

_HOME = Path("/var/lib/node")  # on the confinement's own tmpfs
_SOCKET = _HOME / "containerd.sock"

_CONTAINERD = """
version = 2
root = "{home}/containerd"
state = "{home}/containerd-state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
address = "{socket}"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{programs}/usr/lib/cni", conf_dir = "{home}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "{snapshotter}"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{home}/runc" }}
"""

_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": "127.0.0.1",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": f"unix://{_SOCKET}",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "nodeStatusUpdateFrequency": "1s",
    "podLogsDir": "/var/log/pods",
    "resolvConf": "",
    "volumePluginDir": f"{_HOME}/volume-plugins",
}


def real_pod(name, script, *, init=None, labels=None, **spec):
    """A pod that runs a shell script once. `init` is the script of an init container."""
    if init:
        spec["initContainers"] = [real_container("init", init)]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": labels or {}},
        "spec": {
            "schedulerName": "podyard",
            "restartPolicy": "Never",
            "hostNetwork": True,  # the confinement's, which has only loopback
            "dnsPolicy": "Default",
            "terminationGracePeriodSeconds": 1,
            "containers": [real_container("main", script)],
            **spec,
        },
    }


def real_container(name, script, **fields):
    image = {"image": IMAGE, "imagePullPolicy": "Never"}
    return {"name": name, **image, "command": ["sh", "-c", script], **fields}


@contextmanager
def real_node(plane, network=None, archives=(), snapshotter="native"):
    """Yield the kubelet. `network` is a CNI plug-in's settings, and `archives` are more images.

    The native snapshotter works anywhere, but copies the whole image for each container.
    """
    assert os.getppid() == 1, "a kubelet runs only inside confine.sh"
    assert not os.access("/proc/sys/kernel/pid_max", os.W_OK), "the confinement is not whole"
    programs = runtime.folder()
    environment = {"PATH": f"{programs}/usr/bin:{os.defpath}:/usr/sbin:/sbin"}
    _write_files(programs, network or {"type": "loopback"}, snapshotter)
    with ExitStack() as stack:

        def start(program, *flags):
            log = _HOME / f"{program.name}.log"
            return stack.enter_context(Process(program.name, [program, *flags], log, environment))

        containerd = start(programs / "usr/bin/containerd", f"--config={_HOME}/containerd.toml")
        containerd.wait_until(_SOCKET.exists)
        ctr = [programs / "usr/bin/ctr", f"--address={_SOCKET}", "--namespace=k8s.io"]
        # Its command sleeps, so it serves as the pause image too.
        config = {"Cmd": ["sleep", "86400"], "Env": ["PATH=/bin"]}
        images.save(_HOME / "busybox.tar", {IMAGE: ([images.busybox_layer(_HOME)], config)})
        for archive in (_HOME / "busybox.tar", *archives):
            load = [*ctr, "images", "import", f"--snapshotter={snapshotter}", archive]
            subprocess.run(load, check=True)
        kubelet = start(
            plane.bin / "kubelet",
            f"--config={_HOME}/kubelet.json",
            f"--kubeconfig={plane.kubeconfig}",
            f"--hostname-override={NODE}",
            f"--root-dir={_HOME}/kubelet",
            f"--cert-dir={_HOME}/certificates",
        )
        try:
            yield kubelet
        finally:  # pytest shows this only after a failure, and the log goes with the confinement
            print((_HOME / "kubelet.log").read_text(errors="replace")[-20_000:])


def _write_files(programs, plugin, snapshotter):
    (_HOME / "cni").mkdir(parents=True)
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [plugin]}
    (_HOME / "cni/pods.conflist").write_text(json.dumps(network))
    (_HOME / "kubelet.json").write_text(json.dumps(_KUBELET))
    (_HOME / "containerd.toml").write_text(
        _CONTAINERD.format(
            home=_HOME, socket=_SOCKET, image=IMAGE, programs=programs, snapshotter=snapshotter
        )
    )
    # Rootless, runc does without the cgroups that it may not write.
    (_HOME / "runc").write_text(
        f'#!/bin/sh\nexec "{programs}/usr/sbin/runc" --rootless=true "$@"\n'
    )
    (_HOME / "runc").chmod(0o755)
