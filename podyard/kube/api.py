"""Calls the API server with raw JSON over aiohttp, under a rate limit and with timeouts.

The `kubernetes` package's client is not used, because it blocks and its models cost some thirty
times as much to decode.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import aiohttp
import msgspec

from podyard import __version__
from podyard.backoff import backoff
from podyard.errors import PodyardError, Unreachable
from podyard.kube import proxies
from podyard.kube.errors import ApiError, error_from
from podyard.kube.login import Credentials
from podyard.logs import Log
from podyard.model.decoding import decode
from podyard.rate import RateLimit
from podyard.settings.schema import ApiSettings, Settings
from podyard.tasks import in_thread
from podyard.text import without_secrets

log = Log(__name__)

Query = Mapping[str, str | int]
JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"

_REVIEWS = "/apis/authentication.k8s.io/", "/apis/authorization.k8s.io/"  # they store nothing
_PLUGIN_SECONDS = 30.0
_RELOAD_GAP = 1.0
_RELOAD_PATIENCE = 0.5


class Api:
    """A client of the API server, for use as `async with Api(kubeconfig) as api`.

    Given `known` credentials, it skips the first load.
    """

    credentials: Credentials

    def __init__(
        self,
        kubeconfig: Path | None,
        context: str | None = None,
        settings: ApiSettings | None = None,
        read_only: bool = False,
        known: Credentials | None = None,
    ) -> None:
        self.settings = settings or ApiSettings()
        self.calls: Counter[tuple[str, int]] = Counter()  # by method and status
        self.outage_logged = False  # by one watch, so that the others need not; until an answer
        self._read_only = read_only
        self._was_served = False
        self._kubeconfig, self._context, self._known = kubeconfig, context, known
        self._rate = RateLimit(self.settings.qps, self.settings.burst)
        self._reloading: asyncio.Task[None] | None = None
        self._loaded_at = self._reload_at = 0.0

    @classmethod
    def of(cls, settings: Settings, known: Credentials | None = None) -> Self:
        """Return a client for the cluster that the settings name."""
        return cls(settings.kubeconfig, settings.context, settings.api, settings.dry_run, known)

    async def __aenter__(self) -> Self:
        if self._known:
            self._adopt(self._known)
        if time.monotonic() >= self._reload_at:
            await self._load_credentials()
        self._session = aiohttp.ClientSession(
            connector=proxies.Connector(limit=0, keepalive_timeout=60),
            cookie_jar=aiohttp.DummyCookieJar(),
            # Even on loopback it is quicker, since a plain list is sent in two chunks an item.
            headers={"User-Agent": f"podyard/{__version__}", "Accept-Encoding": "gzip"},
            read_bufsize=2**20,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._reloading:
            self._reloading.cancel()
        await self._session.close()

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        timeout: float | None = None,
        tries: int = 1,
        urgent: bool = False,
    ) -> bytes:
        """Return the reply's body.

        Raises ApiError once a failure is lasting or `tries` are used up.

        An urgent call does not wait behind others for the rate limit.
        """
        data = None if body is None else msgspec.json.encode(body)
        failures = 0
        while True:
            if not urgent:
                await self._rate.take()
            try:
                async with self.open(method, path, data, query, content_type, timeout) as reply:
                    return await reply.read()
            except ApiError as error:
                failures += 1
                if failures >= tries or not error.transient:
                    raise
                await asyncio.sleep(max(error.retry_after, backoff(failures, 0.2, 5.0)))

    async def get(self, path: str, query: Query | None = None, tries: int = 3) -> Any:
        """Return the decoded JSON at a path."""
        return decode(await self.call("GET", path, query=query, tries=tries), object)

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        data: bytes | None = None,
        query: Query | None = None,
        content_type: str = JSON,
        timeout: float | None = None,
        accept: str = f"{JSON}, */*",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Make one attempt, and yield the reply unread. The rate limit does not apply."""
        if self._read_only and method != "GET" and not path.startswith(_REVIEWS):
            raise ApiError(403, "a dry run writes nothing to the cluster")
        credentials = await self.fresh_credentials()
        seconds = timeout or self.settings.timeout
        status = 0
        try:
            async with self._session.request(
                method,
                credentials.server + path,
                params=query,
                data=data,
                headers=[("Content-Type", content_type), ("Accept", accept), *credentials.headers],
                ssl=credentials.tls,
                server_hostname=credentials.tls_server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=seconds, connect=self.settings.timeout),
            ) as reply:
                status, self.outage_logged = reply.status, False
                if status == 401:
                    self._reload_soon()
                if status >= 300:
                    refusal = error_from(status, reply.headers, await reply.read())
                    if path != ACCESS_REVIEWS and await self._is_passing_denial(refusal):
                        raise ApiError(503, f"the API server may still be starting: {refusal}")
                    raise refusal
                self._was_served = True
                yield reply
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, aiohttp.ClientSSLError):  # the CA may have been rotated
                self._reload_soon()
            server, cause = without_secrets(credentials.server), proxies.describe(error)
            raise ApiError(0, f"cannot reach the API server at {server}: {cause}") from None
        finally:
            self.calls[method, status] += 1

    async def allowed(self, attributes: Mapping[str, str], tries: int = 1) -> bool:
        """Return whether the API server grants us the permission with these attributes."""
        review = {"spec": {"resourceAttributes": attributes}}
        reply = await self.call("POST", ACCESS_REVIEWS, review, tries=tries)
        try:
            return bool(msgspec.json.decode(reply)["status"]["allowed"])
        except (ValueError, LookupError, TypeError):
            server = without_secrets(self.credentials.server)
            raise ApiError(0, f"{server} does not answer as a Kubernetes API server") from None

    async def _is_passing_denial(self, error: ApiError) -> bool:
        """Return whether a call was denied for a lack of permission that no review confirms.

        An API server that has just started denies every call until it has read the roles. To
        believe it would mean, for one, to go on without Jobs, and so to ignore their holds.
        """
        if not (self._was_served and (attributes := error.denied)):
            return False
        try:
            return await self.allowed(attributes)
        except ApiError as unanswered:
            return unanswered.transient or unanswered.status == 403

    async def fresh_credentials(self) -> Credentials:
        """Return the credentials, reloading them if they are due.

        While a credential plugin is slow it returns the old ones, which may still be good.
        """
        if time.monotonic() >= self._reload_at:
            if self._reloading is None or self._reloading.done():
                self._reloading = asyncio.create_task(self._reload())
            await asyncio.wait([self._reloading], timeout=_RELOAD_PATIENCE)
        return self.credentials

    async def _reload(self) -> None:
        try:
            await self._load_credentials()
        except PodyardError as error:
            log.warning("keeping the old credentials", error=error)
            self._loaded_at = time.monotonic()
            self._reload_at = self._loaded_at + 10 * _RELOAD_GAP

    def _reload_soon(self) -> None:
        self._reload_at = min(self._reload_at, self._loaded_at + _RELOAD_GAP)

    async def _load_credentials(self) -> None:
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                self._adopt(await in_thread(lambda: self._load()))
        except TimeoutError:
            raise Unreachable("the kubeconfig's credential plugin did not answer") from None

    def _adopt(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self._loaded_at, self._reload_at = credentials.loaded_at, credentials.stale_at

    @cached_property
    def _load(self) -> Callable[[], Credentials]:
        from podyard.kube.credentials import CredentialSource  # it would slow a worker's start

        return CredentialSource(self._kubeconfig, self._context, self._known).load
