"""Loads the TLS files, and again when they change. Files that cannot be used replace nothing.

Import it only where TLS is in use, since `cryptography` is slow to load.
"""

import asyncio
import re
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

from aiohttp.helpers import is_ip_address

from podyard.daemon.http import x509
from podyard.errors import BadInput
from podyard.logs import Log
from podyard.tasks import in_thread

log = Log(__name__)

POLL_SECONDS = 1.0

_PEM = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)

_Contents = dict[Path, bytes | str]  # of each file, or why it cannot be read


class _Issuers:
    """Tells certificates of `tls.clientCaFile` from the cluster's, since one context takes both."""

    def __init__(self, own: Iterable[bytes], cluster: Iterable[bytes]) -> None:
        self._is_own = dict.fromkeys(cluster, False) | dict.fromkeys(own, True)
        self._known: dict[bytes, bool] = {}  # by certificate, since a resumed session has no chain

    def is_own(self, link: ssl.SSLObject) -> bool | None:
        """Return which of the two is nearest in the client's chain, or None if neither is."""
        leaf = link.getpeercert(binary_form=True)
        if not leaf or all(self._is_own.values()):
            return True if leaf else None
        if leaf not in self._known:
            # Python 3.13 has this in public.
            chain = link._sslobj.get_verified_chain() or ()  # type: ignore[attr-defined]
            for issuer in (ssl.PEM_cert_to_DER_cert(each.public_bytes()) for each in chain):
                if issuer in self._is_own:
                    return self._known.setdefault(leaf, self._is_own[issuer])
        return self._known.get(leaf)


class _Loaded(NamedTuple):
    serving: ssl.SSLContext
    anonymous: ssl.SSLContext
    identified: ssl.SSLContext
    own: x509.Names
    authorities: frozenset[bytes]
    issuers: "_Issuers"


class Certificates:
    """Holds the TLS contexts. Each load makes new ones, which resume no session of the old."""

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._authorities: WeakKeyDictionary[ssl.SSLContext, frozenset[bytes]] = WeakKeyDictionary()
        self._issuers: WeakKeyDictionary[ssl.SSLContext, _Issuers] = WeakKeyDictionary()
        self._cluster_ca = ""
        self._tried = self._read()
        self._use(self._load(self._tried, self._cluster_ca))
        self.serving = _Newest(ssl.PROTOCOL_TLS_SERVER)
        self.serving.source = self

    def calling(self, identified: bool) -> ssl.SSLContext:
        """Return a context for calling the leader, which shows our certificate if `identified`."""
        return self._current.identified if identified else self._current.anonymous

    def name_of(self, leader: str) -> str | None:
        """Return the name to verify in the leader's certificate, if it is not that of its host.

        No certificate names a pod's address, so a leader at one must have the name that we have.
        """
        return x509.shared_host(self._current.own) if is_ip_address(leader) else None

    def is_like_ours(self, link: ssl.SSLObject) -> bool:
        """Return whether the client's certificate has the names of our own.

        It goes by name, since two supervisors do not get a renewed certificate at the same moment.
        """
        own, other = self._current.own, x509.names(link.getpeercert(binary_form=True) or b"")
        if own.common:
            return own.common == other.common
        return bool(own.alternative) and own.alternative == other.alternative

    def is_from_client_ca(self, link: ssl.SSLObject) -> bool:
        """Return whether the client has a certificate from `tls.clientCaFile`."""
        return self._issuers[link.context].is_own(link) is True

    def is_from_cluster(self, link: ssl.SSLObject) -> bool:
        """Return whether the client has a certificate from the cluster's client CA alone."""
        return self._issuers[link.context].is_own(link) is False

    async def trust_cluster(self, authorities: str) -> None:
        """Accept client certificates from these CAs too, in place of those given before."""
        if authorities != self._cluster_ca:
            self._cluster_ca = authorities
            await self._reload(await in_thread(self._read))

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
            cluster_ca = self._cluster_ca
            loaded = await in_thread(lambda: self._load(contents, cluster_ca))
        except BadInput as error:
            log.error("keeping the old TLS files", error=str(error))
        else:
            if contents != await in_thread(self._read) or cluster_ca != self._cluster_ca:
                return  # they changed under OpenSSL, which reads them for itself
            self._use(loaded)
            log.info("reloaded the TLS files")
        self._tried = contents

    def _use(self, loaded: _Loaded) -> None:
        self._current = loaded
        self._authorities[loaded.serving] = loaded.authorities
        self._issuers[loaded.serving] = loaded.issuers

    def _read(self) -> _Contents:
        contents: _Contents = {}
        for path in filter(None, (self._cert, self._key, self._client_ca)):
            try:
                contents[path] = path.read_bytes()
            except OSError as error:
                contents[path] = str(error.strerror)
        return contents

    def _load(self, contents: _Contents, cluster_ca: str) -> _Loaded:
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
        cluster = _trust_too(serving, cluster_ca)
        if not set(authorities).isdisjoint(cluster):
            log.warning("tls.clientCaFile holds the cluster's CA, so all its users have all rights")
        listed = cast(bytes, contents[self._client_ca]) if self._client_ca else b""
        issuers = _Issuers([*authorities, *_certificates_in(listed.decode("latin-1"))], cluster)
        trusted = frozenset([*authorities, *cluster])
        return _Loaded(serving, anonymous, identified, names, trusted, issuers)


class _Newest(ssl.SSLContext):
    """Hands each connection to the newest context, since a listener keeps one for life."""

    source: Certificates

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        """Wrap a new connection with the newest context."""
        return self.source._current.serving.wrap_bio(*args, **kwargs)


def _certificates_in(pem: str) -> list[bytes]:
    return [ssl.PEM_cert_to_DER_cert(each) for each in _PEM.findall(pem)]


def _trust_too(serving: ssl.SSLContext, cluster_ca: str) -> list[bytes]:
    """Have the context take client certificates from the cluster's CAs, and return those."""
    try:
        authorities = _certificates_in(cluster_ca)
        if authorities:
            serving.load_verify_locations(cadata=b"".join(authorities))
            serving.verify_mode = ssl.CERT_OPTIONAL
            serving.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # it may be an intermediate
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot use the cluster's client CA: {_cause(error)}") from None
    return authorities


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
