"""Sends an event to a replica over HTTP, and tells a refusal from a result that is unclear.

Redirects are not followed, and nothing that a replica says is quoted: either could leak a secret.
"""

import asyncio
import base64
import os
import re
import ssl
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec

from podyard import __version__
from podyard.errors import BadInput, PodyardError, Unreachable
from podyard.settings.delegation import Replica
from podyard.token_file import read_token

JOB_ID, FROM, VIA = "X-Delegated-Job-ID", "X-Delegated-From", "X-Delegated-Via"
LOOP = "Podyard-Loop"  # on a refusal that every send of this job gets

_VARIABLE = re.compile(r"\$\{(\w+)\}")
NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL)
_MAX_SERVICE_BYTES = 2**22
_MAX_ERROR_BYTES = 4096
# OSCAR passes on the errors of its JWT parser with 502, and those of its API server with 500.
_BAD_TOKEN = re.compile(
    rb"token is malformed|invalid number of segments|Error getting oidc manager for issuer"
)
_CREATION_UNCLEAR = re.compile(
    rb'Post "[^"]*/jobs": (?!dial )|etcdserver: request timed out|request did not complete'
)

Headers = dict[str, str]


class SendStatus(Enum):
    """What is known about whether a replica has started the job."""

    TAKEN = auto()
    REFUSED = auto()  # this send, at least, started nothing
    LOOP = auto()  # nor did any earlier one
    UNCLEAR = auto()


class SendResult(NamedTuple):
    """The verdict on one send, with its cause."""

    verdict: SendStatus
    why: str


def verdict_of(status: int) -> SendStatus:
    """Return what an HTTP status says about whether the job was started."""
    if 200 <= status < 300:
        return SendStatus.TAKEN
    # 303 points to a result, and the others come from gateways that may have passed it on.
    if status == 303 or status in (502, 504) or status > 511:
        return SendStatus.UNCLEAR
    return SendStatus.REFUSED


def _oscar_answer(status: int, body: bytes, job_id: str) -> SendResult | None:
    """Return the meaning of those errors of OSCAR's that their status alone would mistake."""
    if status == 502 and _BAD_TOKEN.search(body):
        return SendResult(
            SendStatus.REFUSED, "it takes the token for neither a service's nor a JWT"
        )
    if status == 500 and f'jobs.batch "{job_id}" already exists'.encode() in body:
        return SendResult(SendStatus.TAKEN, "it has the job already")
    if status == 500 and _CREATION_UNCLEAR.search(body):
        return SendResult(SendStatus.UNCLEAR, "its API server did not say whether the Job was made")
    return None


class _Service(msgspec.Struct):
    token: str


class ReplicaClient:
    """A client for one replica of one service.

    It reads secrets anew each time, so they can rotate.
    """

    def __init__(self, replica: Replica, service: str, timeout: float) -> None:
        self._replica, self._timeout = replica, timeout
        self._service = replica.service or service
        self._fetched_token = ""
        self._fetching = asyncio.Lock()

    def check(self) -> None:
        """Raise BadInput if a file or a variable that it needs cannot be used."""
        replica = self._replica
        self._headers()
        self._tls()
        for file in filter(None, (replica.token_file, replica.password_file)):
            read_token(file)

    async def credentials(self, rejected: str = "") -> Headers:
        """Return the headers for a send, doing all that can fail before it. Raises PodyardError."""
        replica, headers = self._replica, self._headers()
        self._tls()
        if replica.token_file:
            return _with(headers, {"Authorization": f"Bearer {read_token(replica.token_file)}"})
        if not replica.password_file:
            return headers
        try:
            async with asyncio.timeout(self._timeout), self._fetching:
                if self._fetched_token in ("", rejected.removeprefix("Bearer ")):
                    self._fetched_token = await self._fetch_token(headers, replica.password_file)
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"cannot fetch the service's token: {_cause(error)}") from None
        return _with(headers, {"Authorization": f"Bearer {self._fetched_token}"})

    async def send(
        self, credentials: Headers, wrapped: str, job_id: str, via: Sequence[str]
    ) -> SendResult:
        """Send an event. `via` lists the clusters that the job has been in, and ends with ours."""
        about = {JOB_ID: job_id, FROM: via[-1], VIA: ",".join(via)}
        try:
            reply, body = await self._post(_with(credentials, about), wrapped)
            if reply.status == 401 and self._replica.password_file:
                credentials = await self.credentials(rejected=credentials["Authorization"])
                reply, body = await self._post(_with(credentials, about), wrapped)
        except (PodyardError, *NOT_CONNECTED) as error:
            return SendResult(SendStatus.REFUSED, _cause(error))
        except (aiohttp.ClientError, OSError) as error:
            return SendResult(SendStatus.UNCLEAR, _cause(error))
        if reply.status == 508 and LOOP in reply.headers:
            return SendResult(SendStatus.LOOP, "the job has been there already")
        plain = SendResult(verdict_of(reply.status), f"it answered HTTP {reply.status}")
        return _oscar_answer(reply.status, body, job_id) or plain

    async def _post(self, headers: Headers, body: str) -> tuple[aiohttp.ClientResponse, bytes]:
        """Return the reply, and the start of its body if that may be one of OSCAR's errors."""
        url, is_oscar = self._replica.url, self._replica.type == "oscar"
        if is_oscar:
            url = f"{url.rstrip('/')}/job/{self._service}"
        async with (
            self._session() as session,
            session.post(url, data=body.encode(), headers=headers, allow_redirects=False) as reply,
        ):
            wanted = is_oscar and reply.status in (500, 502)
            return reply, await _read(reply, _MAX_ERROR_BYTES) if wanted else b""

    async def _fetch_token(self, headers: Headers, password_file: Path) -> str:
        login = base64.b64encode(f"{self._replica.user}:{read_token(password_file)}".encode())
        headers = _with(headers, {"Authorization": f"Basic {login.decode()}"})
        url = f"{self._replica.url.rstrip('/')}/system/services/{self._service}"
        async with (
            self._session() as session,
            session.get(url, headers=headers, allow_redirects=False) as reply,
        ):
            if reply.status != 200:
                raise Unreachable(f"cannot fetch the service's token: HTTP {reply.status}")
            body = await _read(reply, _MAX_SERVICE_BYTES)
        try:
            token = msgspec.json.decode(body, type=_Service).token
        except (ValueError, RecursionError):
            token = ""
        if not (token and token.isascii() and token.isprintable()):
            raise Unreachable("cannot fetch the service's token: the reply holds none")
        return token

    def _session(self) -> aiohttp.ClientSession:
        """Return a new session.

        A kept connection that turns out closed would make a send unclear.
        """
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls()),
            headers={"User-Agent": f"podyard/{__version__}"},
            skip_auto_headers=["Content-Type"],
            timeout=aiohttp.ClientTimeout(total=self._timeout, connect=self._timeout / 2),
        )

    def _tls(self) -> ssl.SSLContext | bool:
        replica = self._replica
        if replica.insecure_skip_verify:
            return False
        try:
            file = replica.ca_file
            return _trusting(file, file.stat().st_mtime) if file else True
        except OSError as error:
            raise BadInput(f"cannot use {replica.ca_file} for TLS: {error.strerror}") from None

    def _headers(self) -> Headers:
        def value_of(match: re.Match[str]) -> str:
            if match[1] not in os.environ:
                raise BadInput(f"a header of {self._replica.name} needs the variable {match[1]}")
            return os.environ[match[1]].strip()

        headers = {k: _VARIABLE.sub(value_of, v) for k, v in self._replica.headers.items()}
        for name, value in headers.items():
            if not value.isprintable():
                raise BadInput(f"the header {name} of {self._replica.name} must be one line")
        return headers


async def _read(reply: aiohttp.ClientResponse, limit: int) -> bytes:
    body = b""
    while len(body) < limit and (more := await reply.content.read(limit - len(body))):
        body += more
    return body


@lru_cache(maxsize=64)
def _trusting(ca_file: Path, _modified: float) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


def _with(headers: Headers, ours: Headers) -> Headers:
    taken = {name.lower() for name in ours}
    return {k: v for k, v in headers.items() if k.lower() not in taken} | ours


def _cause(error: Exception) -> str:
    if isinstance(error, PodyardError):
        return str(error)
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its TLS certificate is not trusted"
    if type(error) is aiohttp.ClientConnectorError and (error.errno or 0) > 0:
        return os.strerror(error.errno or 0).lower()
    return f"the connection failed ({type(error).__name__})"
