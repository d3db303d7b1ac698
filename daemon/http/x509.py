"""Reads X.509 certificates."""

from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


class Names(NamedTuple):
    """Holds a certificate's common names and subject alternative names."""

    common: tuple[str | bytes, ...]
    alternative: frozenset[x509.GeneralName]


def names(der: bytes) -> Names:
    """Return the names that a certificate was issued to."""
    certificate = x509.load_der_x509_certificate(der)
    common = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    alternative = (
        name
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    )
    return Names(tuple(each.value for each in common), frozenset(alternative))


def shared_host(own: Names) -> str | None:
    """Return a host name of a certificate that names no address, as one for a Service does."""
    if any(isinstance(name, x509.IPAddress) for name in own.alternative):
        return None
    hosts = (name.value for name in own.alternative if isinstance(name, x509.DNSName))
    return min((host.replace("*", "podyard") for host in hosts), default=None)


def first_in(pem: bytes) -> bytes:
    """Return the first certificate in a PEM file, as DER. Raises ValueError."""
    return x509.load_pem_x509_certificate(pem).public_bytes(Encoding.DER)


def require_fit_to_serve(der: bytes) -> None:
    """Raise ValueError if no client would accept the certificate from a server."""
    for extension in x509.load_der_x509_certificate(der).extensions:
        if flaw := _flaw(extension):
            raise ValueError(f"no client would accept the certificate: {flaw}")


def _flaw(extension: x509.Extension[x509.ExtensionType]) -> str | None:
    match extension.value:
        case x509.ExtendedKeyUsage() as uses if ExtendedKeyUsageOID.SERVER_AUTH not in uses:
            return "its extended key usage lacks server authentication"
        case x509.KeyUsage(digital_signature=False, key_encipherment=False, key_agreement=False):
            return "its key usage does not allow a TLS handshake"
        case x509.UnrecognizedExtension() if extension.critical:
            return f"it has the unknown critical extension {extension.oid.dotted_string}"
    return None
