"""Holds a cluster's address and our credentials, as plain values that a worker can be handed."""

import base64
import ssl
import tempfile
import time
from dataclasses import dataclass, field
from functools import lru_cache


@dataclass(frozen=True)
class ClientCertificates:
    """The contents of PEM files."""

    verify: bool
    authority: bytes | None
    own: bytes | None = field(repr=False)  # the client's certificate and its key


@dataclass(frozen=True)
class Credentials:
    """Everything that is needed to make an authenticated call to one cluster."""

    context: str
    server: str
    authorization: str = field(repr=False)
    impersonation: tuple[tuple[str, str], ...]  # headers
    certificates: ClientCertificates
    tls_server_name: str | None
    proxy: str | None = field(repr=False)
    good_for: float  # seconds until they should be loaded again
    loaded_at: float = field(default_factory=time.monotonic)

    @property
    def headers(self) -> list[tuple[str, str]]:
        """Return the headers that say who we are. Every request must carry them all."""
        authorization = [("Authorization", self.authorization)] if self.authorization else []
        return [*authorization, *self.impersonation]

    @property
    def tls(self) -> ssl.SSLContext:
        """Return the TLS context for calls to the server."""
        return tls_context(self.certificates)

    @property
    def stale_at(self) -> float:
        """Return the monotonic time at which they should be loaded again."""
        return self.loaded_at + self.good_for


def basic_authorization(user: str, password: str) -> str:
    """Return the Authorization header's value for a user and password."""
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


@lru_cache(maxsize=64)
def tls_context(certificates: ClientCertificates) -> ssl.SSLContext:
    """Return a TLS context. It is cached, since a new one would mean new connections."""
    # OpenSSL reads keys only from files; this folder keeps them only as long as needed.
    with tempfile.TemporaryDirectory() as scratch:

        def saved(name: str, content: bytes) -> str:
            with open(f"{scratch}/{name}", "wb") as file:
                file.write(content)
            return file.name

        authority = certificates.authority
        tls = ssl.create_default_context(
            cafile=None if authority is None else saved("authority", authority)
        )
        if certificates.own is not None:
            tls.load_cert_chain(saved("own", certificates.own))
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many cluster CAs lack key identifiers
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the CA may be an intermediate
    if not certificates.verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls
