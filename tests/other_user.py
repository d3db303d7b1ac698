"""Connections that belong to another user of this machine. Making one takes root."""

import os
import socket

import pytest

STRANGER = 54321

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def connect_as(uid, host, port):
    link = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    os.fchown(link.fileno(), uid, -1)  # the kernel then holds it to be that user's socket
    link.settimeout(20)
    link.connect((host, port))
    return link
