"""Calls a daemon over HTTP, with the standard library alone so that it imports quickly."""

import http.client
import json
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from podyard.errors import BadInput, Denied, Unreachable
from podyard.text import one_line, without_secrets

DEFAULT_SERVER = "http://127.0.0.1:9470"

_PORTS = {"http": 80, "https": 443}

File = str | PathLike[str]


def read_token(path: File) -> str:
    """Return the one line of ASCII in a token file. Raises BadInput."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(8193)
    except OSError as error:
        raise BadInput(f"cannot read the token file {path}: {error.strerror}") from None
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    token = data.decode(encoding, errors="replace").strip()
    if not (token and len(data) <= 8192 and token.isascii() and token.isprintable()):
        raise BadInput(f"the token file {path} must hold one line of ASCII, at most 8 kB")
    return token


class Connection:
    """The address of a daemon and the credentials for it.

    Each call makes a connection of its own, so threads can share one of these.
    """

    def __init__(
        self,
        server: str = DEFAULT_SERVER,
        token_file: File | None = None,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
    ) -> None:
        server = server if "://" in server else f"http://{server}"
        self.server = without_secrets(server)
        try:
            url = urlsplit(server)
            if url.scheme not in _PORTS or not url.hostname:
                raise ValueError
            self._host = url.hostname.encode("idna").decode()
            # Given no port, http.client would take the end of an IPv6 address for one.
            self._port = _PORTS[url.scheme] if url.port is None else url.port
            self._prefix = quote(url.path.rstrip("/"), safe="/%:@")
        except ValueError:
            raise BadInput(f"{self.server} is not a URL like {DEFAULT_SERVER}") from None
        self._headers = {"Content-Type": "application/json"}
        if token_file:
            self._headers["Authorization"] = f"Bearer {read_token(token_file)}"
        self._tls = _tls(ca_file, cert_file, key_file) if url.scheme == "https" else None

    def call(
        self, method: str, path: str, body: object = None, timeout: float = 10
    ) -> tuple[int, Any]:
        """Return the status and the JSON of a reply that is 2xx or 404. Any other status raises."""
        with self.open(method, path, body, timeout) as reply:
            answer = json.load(reply)
        if reply.status == 404 and not (isinstance(answer, dict) and "error" in answer):
            raise self.stranger()
        return reply.status, answer

    def ask(self, method: str, path: str, body: object = None, timeout: float = 10) -> Any:
        """Return the JSON from a route that never answers 404."""
        status, answer = self.call(method, path, body, timeout)
        if status == 404:
            raise self.stranger()
        return answer

    def stranger(self) -> Unreachable:
        """Return the error for a server that is not podyard."""
        return Unreachable(f"{self.server} does not answer as podyard does")

    @contextmanager
    def open(
        self, method: str, path: str, body: object = None, timeout: float = 10
    ) -> Iterator[http.client.HTTPResponse]:
        """Send a request, and yield the reply with its body unread."""
        try:
            data = None if body is None else json.dumps(body, allow_nan=False).encode()
        except (TypeError, ValueError) as error:
            raise BadInput(f"the request cannot be written as JSON: {error}") from None
        try:
            with closing(self._connect(timeout)) as link:
                link.request(method, self._prefix + path, data, self._headers)
                reply = link.getresponse()
                if reply.status >= 300 and reply.status != 404:
                    raise self._error(reply)
                yield reply
        except (OSError, http.client.HTTPException) as error:
            cause = one_line(getattr(error, "strerror", None) or error)
            kind = Denied if isinstance(error, ssl.SSLCertVerificationError) else Unreachable
            raise kind(f"cannot reach podyard at {self.server}: {cause}") from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            raise self.stranger() from None

    def _connect(self, timeout: float) -> http.client.HTTPConnection:
        if self._tls is None:
            return http.client.HTTPConnection(self._host, self._port, timeout=timeout)
        return http.client.HTTPSConnection(
            self._host, self._port, timeout=timeout, context=self._tls
        )

    def _error(self, reply: http.client.HTTPResponse) -> Exception:
        try:
            message = one_line(json.load(reply)["error"])
        except (ValueError, LookupError, TypeError):
            message = f"HTTP {reply.status}"
        if reply.status in (400, 413, 414, 415, 422):
            return BadInput(message)
        kind = Denied if reply.status in (401, 403) else Unreachable
        return kind(f"podyard at {self.server} answered: {message}")


def _tls(ca_file: File | None, cert_file: File | None, key_file: File | None) -> ssl.SSLContext:
    if key_file and not cert_file:
        raise BadInput(f"the key {key_file} needs its certificate too")
    reading = ca_file
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if reading := cert_file:
            context.load_cert_chain(reading, key_file)
    except OSError as error:
        raise BadInput(f"cannot use {reading} for TLS: {error.strerror}") from None
    return context
