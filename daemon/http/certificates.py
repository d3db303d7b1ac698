"""Loads the TLS files, and again when they change. Files that cannot be used replace nothing.

Import it only where TLS is in use, since `cryptography` is slow to load.
"""

import asyncio
import ssl
from pathlib import Path
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

from podyard.daemon.http import x509
from podyard.errors import BadInput
from podyard.logs import Log
from podyard.tasks import in_thread

log = Log(__name__)

POLL_SECONDS = 1.0

_Contents = dict[Path, bytes | str]  # of each file, or why it cannot be read


class _Loaded(NamedTuple):
    serving: ssl.SSLContext
    anonymous: ssl.SSLContext
    identified: ssl.SSLContext
    own: x509.Names
    authorities: frozenset[bytes]


class Certificates:
    """Holds the TLS contexts. Each load makes new ones, which resume no session of the old."""

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._authorities: WeakKeyDictionary[ssl.SSLContext, frozenset[bytes]] = WeakKeyDictionary()
        self._tried = self._read()
        self._use(self._load(self._tried))
        self.serving = _Newest(ssl.PROTOCOL_TLS_SERVER)
        self.serving.source = self

    def calling(self, identified: bool) -> ssl.SSLContext:
        """Return a context for calling the leader, which shows our certificate if `identified`."""
        return self._current.identified if identified else self._current.anonymous

    def is_like_ours(self, link: ssl.SSLObject) -> bool:
        """Return whether the client's certificate has the names of our own.

        It goes by name, since two supervisors do not get a renewed certificate at the same moment.
        """
        own, other = self._current.own, x509.names(link.getpeercert(binary_form=True) or b"")
        if own.common:
            return own.common == other.common
        return bool(own.alternative) and own.alternative == other.alternative

    def outdated(self, link: ssl.SSLObject) -> bool:
        """Return whether the client's certificate may come from a CA that has been removed."""
        removed = self._authorities[link.context] - self._current.authorities
        return bool(removed and link.getpeercert())

    async def follow(self) -> None:
        """Poll the files for ever, and reload them once a change has settled."""
        before = self._tried
        while True:
            await asyncio.sleep(POLL_SECONDS)
            contents = await in_thread(self._read)
            # Seen twice, since the first half of a list of CAs is a valid list too.
            if contents == before and contents != self._tried:
                await self._reload(contents)
            before = contents

    async def _reload(self, contents: _Contents) -> None:
        try:
            loaded = await in_thread(lambda: self._load(contents))
        except BadInput as error:
            log.error("keeping the old TLS files", error=str(error))
        else:
            if contents != await in_thread(self._read):
                return  # they changed under OpenSSL, which reads them for itself
            self._use(loaded)
            log.info("reloaded the TLS files")
        self._tried = contents

    def _use(self, loaded: _Loaded) -> None:
        self._current = loaded
        self._authorities[loaded.serving] = loaded.authorities

    def _read(self) -> _Contents:
        contents: _Contents = {}
        for path in filter(None, (self._cert, self._key, self._client_ca)):
            try:
                contents[path] = path.read_bytes()
            except OSError as error:
                contents[path] = str(error.strerror)
        return contents

    def _load(self, contents: _Contents) -> _Loaded:
        for path, content in contents.items():
            if isinstance(content, str):
                raise BadInput(f"cannot use {path} for TLS: {content}")
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.minimum_version = ssl.TLSVersion.TLSv1_2
        files = f"{self._cert} and {self._key}"
        try:
            serving.load_cert_chain(self._cert, self._key, password="")
            own = x509.first_in(cast(bytes, contents[self._cert]))
            x509.require_fit_to_serve(own)
            names = x509.names(own)
            if self._client_ca:
                files = str(self._client_ca)
                serving.load_verify_locations(self._client_ca)
                serving.verify_mode = ssl.CERT_OPTIONAL  # health and metrics need none
            anonymous, identified = (_trusting(self._cert, self._client_ca) for _ in range(2))
            anonymous.load_default_certs()
            identified.load_default_certs()
            if self._client_ca:
                identified.load_cert_chain(self._cert, self._key, password="")
        except (OSError, ValueError) as error:
            raise BadInput(f"cannot use {files} for TLS: {_cause(error)}") from None
        # OpenSSL lists the CAs, since `cryptography` objects to the serial number 0 that many
        # clusters' CAs have. It lists no other certificate, so for those the whole file stands in.
        authorities, stored = serving.get_ca_certs(binary_form=True), serving.cert_store_stats()
        if self._client_ca and stored["x509"] > stored["x509_ca"]:
            authorities.append(cast(bytes, contents[self._client_ca]))
        return _Loaded(serving, anonymous, identified, names, frozenset(authorities))


class _Newest(ssl.SSLContext):
    """Hands each connection to the newest context, since a listener keeps one for life."""

    source: Certificates

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        """Wrap a new connection with the newest context."""
        return self.source._current.serving.wrap_bio(*args, **kwargs)


def _trusting(*files: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    for file in filter(None, files):
        context.load_verify_locations(file)
    return context


def _cause(error: OSError | ValueError) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    if error.reason == "KEY_VALUES_MISMATCH":
        return "the key does not belong to the certificate"
    if error.reason in (None, "PEM_LIB"):
        return "not complete, unencrypted PEM"
    return error.reason.lower().replace("_", " ")
