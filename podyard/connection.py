"""Calls a daemon over HTTP. It imports the standard library alone, so that it loads quickly."""

import http.client
import json
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from podyard.errors import BadInput, Denied, Unreachable
from podyard.own_credentials import OwnCredentials, Secret, why_unsafe
from podyard.text import one_line, without_secrets
from podyard.token_file import read_token

DEFAULT_SERVER = "http://127.0.0.1:9470"
ACCEPTS = "Podyard-Accepts"  # on a 401: the kinds of Kubernetes credentials that would do

_OTHER_SERVER = "; if it runs elsewhere, give the commands its address in PODYARD_SERVER"
_PORTS = {"http": 80, "https": 443}

File = str | PathLike[str]


class Connection:
    """The address of a daemon and the credentials for it.

    Given no token or certificate, it uses the kubeconfig's: at once if `kubeconfig` or `context` is
    given, and otherwise when the daemon asks for them.

    Each call makes a connection of its own, so threads can share one of these.
    """

    def __init__(
        self,
        server: str = DEFAULT_SERVER,
        token_file: File | None = None,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        kubeconfig: File | None = None,
        context: str | None = None,
    ) -> None:
        self.kubeconfig, self.context = Path(kubeconfig) if kubeconfig else None, context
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
        self._own = None
        if not (token_file or cert_file):
            new_tls = (lambda: _tls(ca_file, None, None)) if self._tls else None
            self._own = OwnCredentials(self.kubeconfig, context, new_tls)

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
            with ExitStack() as links:
                reply = self._send(links, method, path, data, timeout)
                if reply.status >= 300 and reply.status != 404:
                    raise self._error(reply)
                yield reply
        except (OSError, http.client.HTTPException) as error:
            cause = one_line(getattr(error, "strerror", None) or error)
            kind = Denied if isinstance(error, ssl.SSLCertVerificationError) else Unreachable
            hint = _OTHER_SERVER if self.server == DEFAULT_SERVER else ""
            raise kind(f"cannot reach podyard at {self.server}: {cause}{hint}") from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            raise self.stranger() from None

    def _send(
        self, links: ExitStack, method: str, path: str, data: bytes | None, timeout: float
    ) -> http.client.HTTPResponse:
        """Send a request, and once more with fresh credentials if the daemon asks for them."""
        withheld = None

        def attempt(secret: Secret) -> http.client.HTTPResponse:
            nonlocal withheld
            link = links.enter_context(closing(self._connect(timeout, secret.tls or self._tls)))
            link.connect()
            headers = self._headers
            if secret.authorization:
                withheld = None if self._tls else why_unsafe(link.sock, timeout)
                if not withheld:
                    headers = {**headers, "Authorization": secret.authorization}
            link.request(method, self._prefix + path, data, headers)
            return link.getresponse()

        reply = attempt(self._own.known() if self._own else Secret())
        if self._own and reply.status == 401 and (accepted := reply.headers.get(ACCEPTS)):
            try:
                secret = self._own.fresh(accepted)
            except BadInput as error:
                raise Denied(
                    f"{self._error(reply)}. Your Kubernetes credentials cannot be used: {error}"
                ) from None
            reply = attempt(secret)
            if withheld and reply.status == 401:
                raise Denied(f"your Kubernetes token was not sent to {self.server}: {withheld}")
        return reply

    def _connect(self, timeout: float, tls: ssl.SSLContext | None) -> http.client.HTTPConnection:
        if tls is None:
            return http.client.HTTPConnection(self._host, self._port, timeout=timeout)
        return http.client.HTTPSConnection(self._host, self._port, timeout=timeout, context=tls)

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
