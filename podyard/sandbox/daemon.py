"""Runs the real daemon as a child process, on a throwaway cluster and on nothing of the user's."""

import http.client
import os
import sys
from contextlib import closing

from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.process import Process

_STOP_SECONDS = 15.0


def start_daemon(plane: ControlPlane, port: int, *flags: str) -> Process:
    """Start `podyard run` against a control plane, listening on this port."""
    command = [
        *(sys.executable, "-m", "podyard", "run"),
        f"--kubeconfig={plane.kubeconfig}",
        f"--state-dir={plane.folder}/state",
        f"--listen=127.0.0.1:{port}",
        *flags,
    ]
    log = plane.folder / "podyard.log"
    return Process("podyard run", command, log, clean_environment(), _STOP_SECONDS)


def is_ready(port: int) -> bool:
    """Return whether the daemon on this port says that it is ready."""
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as link:
            link.request("GET", "/readyz")
            return link.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False


def clean_environment() -> dict[str, str]:
    """Return our environment without the user's settings, which may name a Redis in real use."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PODYARD_")}
