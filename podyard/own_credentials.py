"""Takes a caller's credentials for the daemon from their kubeconfig, and keeps them from harm."""

import os
import socket
import ssl
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from podyard import local_users
from podyard.errors import BadInput
from podyard.text import is_loopback

if TYPE_CHECKING:
    from podyard.kube.login import Credentials

_FIRST_PERSON_UID = 1000  # those below are root and the accounts of services
_ACCEPT_SECONDS = 5.0


class Secret(NamedTuple):
    """Holds a token, or a TLS context with a client certificate, or neither."""

    authorization: str = ""
    tls: ssl.SSLContext | None = None


class OwnCredentials:
    """Loads the credentials that kubectl would use. `new_tls` is None if the daemon has no TLS."""

    def __init__(
        self,
        kubeconfig: Path | None,
        context: str | None,
        new_tls: Callable[[], ssl.SSLContext] | None,
    ) -> None:
        self._kubeconfig, self._context, self._new_tls = kubeconfig, context, new_tls
        self._secret = None if kubeconfig or context else Secret()
        self._loading = threading.Lock()  # a credential plugin may ask the user to log in

    def known(self) -> Secret:
        """Return what to send unasked: what was sent last, or a named kubeconfig's token."""
        if self._secret is None:
            found = self._load()
            try:
                self._secret = self._choose(found, "token")
            except BadInput:  # the daemon may need none, and otherwise asks
                self._secret = Secret()
        return self._secret

    def fresh(self, accepted: str) -> Secret:
        """Load a kind of credentials that the daemon accepts. Raises BadInput if there is none."""
        self._secret = self._choose(self._load(), accepted)
        return self._secret

    def _load(self) -> "Credentials":
        from podyard.kube.credentials import CredentialSource  # it is slow to import

        with self._loading:
            return CredentialSource(self._kubeconfig, self._context).load()

    def _choose(self, found: "Credentials", accepted: str) -> Secret:
        context, certificate = f"context {found.context}", found.certificates.own
        if found.impersonation:  # we would act as the one who impersonates, who may do more
            raise BadInput(f"{context} impersonates another user, which podyard cannot do")
        if found.authorization.lower().startswith("bearer "):
            return Secret(found.authorization)
        if not certificate:
            raise BadInput(f"{context} has no token and no client certificate")
        if not (self._new_tls and "certificate" in accepted):
            raise BadInput(
                f"{context} has only a client certificate, which the daemon takes only if it "
                "serves TLS itself and can read the cluster's client CA"
            )
        tls = self._new_tls()
        with tempfile.NamedTemporaryFile() as file:  # OpenSSL reads keys only from files
            file.write(certificate)
            file.flush()
            tls.load_cert_chain(file.name)
        return Secret(tls=tls)


def why_unsafe(link: socket.socket, timeout: float) -> str | None:
    """Return why a token must not be sent on a connection without TLS, or None if it may be."""
    server = link.getpeername()
    if not is_loopback(server[0]):
        return "it would cross the network in the clear; use an https URL, or kubectl port-forward"
    if sys.platform != "linux":
        return None
    # On a shared machine anyone can listen on the daemon's port while it is down.
    deadline = time.monotonic() + min(timeout, _ACCEPT_SECONDS)
    while (uid := local_users.owner(server, link.getsockname())) is None:  # until it is accepted
        if time.monotonic() > deadline:
            return "the kernel does not say whose program listens there; use an https URL"
        time.sleep(0.005)
    if uid == os.geteuid() or uid < _FIRST_PERSON_UID:
        return None
    return f"the program that listens there belongs to another person (UID {uid}); use an https URL"
