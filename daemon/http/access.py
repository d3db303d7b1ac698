"""Finds out who a caller is, from a token, a client certificate or the kernel."""

import base64
import hmac
import os
import ssl
import time
from enum import Enum, auto
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec
from aiohttp import web

from podyard import local_users
from podyard.connection import ACCEPTS
from podyard.daemon.http import credentials
from podyard.daemon.http.replies import Refused
from podyard.daemon.http.reviewer import Reviewer
from podyard.daemon.http.rights import Principal
from podyard.errors import BadInput
from podyard.kube.reviews import UserInfo
from podyard.logs import Log
from podyard.settings.extender import KUBE_SCHEDULER_NAMES
from podyard.settings.schema import Settings
from podyard.text import is_loopback
from podyard.token_file import read_token

if TYPE_CHECKING:
    from podyard.daemon.http.certificates import Certificates

log = Log(__name__)

ON_BEHALF_OF = "Podyard-On-Behalf-Of"  # a standby names a user, in JSON and then base64

_OPEN_PATHS = ("/healthz", "/readyz", "/metrics", "/sign-in", "/sign-out")


class RouteGroup(Enum):
    """Groups the routes that are guarded alike."""

    OPEN = auto()
    SELF_GUARDED = auto()  # OSCAR's routes have credentials of their own
    SCHEDULER = auto()
    API = auto()

    @classmethod
    def of(cls, path: str) -> "RouteGroup":
        """Return the group of the route with this path."""
        if path in _OPEN_PATHS or path.startswith("/static/"):
            return cls.OPEN
        if (
            path.startswith(("/job/", "/system/services/", "/system/logs/"))
            or path == "/system/status"
        ):
            return cls.SELF_GUARDED
        return cls.SCHEDULER if path.startswith("/scheduler/") else cls.API


class Access:
    """Authenticates callers by token, client certificate or local user."""

    def __init__(self, settings: Settings, certificates: "Certificates | None") -> None:
        self.token = read_token(settings.token_file) if settings.token_file else None
        self._certificates = certificates
        self._schedulers = frozenset(settings.extender.client_names)
        self._has_credentials = bool(self.token or settings.tls.client_ca_file)
        self._on_loopback = is_loopback(settings.listen_address[0])
        if settings.extender.enabled and not settings.tls.client_ca_file:
            self._require_open_to_local_programs()

    def _require_open_to_local_programs(self) -> None:
        if self._schedulers != frozenset(KUBE_SCHEDULER_NAMES):
            raise BadInput("extender.clientNames needs tls.clientCaFile")
        if self.token or not self._on_loopback:
            when = "tokenFile is set" if self.token else "listen is not a loopback address"
            raise BadInput(
                f"extender.enabled needs tls.clientCaFile when {when}: "
                "kube-scheduler can prove who it is only with a client certificate"
            )

    def warn_if_closed(self) -> None:
        """Log a warning if the settings leave no way to call the guarded routes."""
        if not (self._has_credentials or self._on_loopback):
            log.warning(
                "serving only health and metrics: the address is not loopback, "
                "and neither tokenFile nor tls.clientCaFile is set"
            )

    async def identify(
        self, request: web.Request, group: RouteGroup, reviewer: Reviewer | None
    ) -> Principal | UserInfo:
        """Return a caller with all rights to this group of routes, or a user of the cluster.

        It raises Refused for anyone else.
        """
        if ON_BEHALF_OF in request.headers and group is RouteGroup.API:
            return self._vouched_for(request)
        if not (group is RouteGroup.API and _follows_link(request)):
            refuse_other_sites(request)
        takes_users = reviewer and reviewer.permitted and group is RouteGroup.API
        if not (reviewer and takes_users) or self._has_token(request):
            return self._trusted(request, group)
        # A user's token comes first, so that a trusted tunnel or proxy does not lend its rights.
        token = credentials.token(request)
        if token and (user := await reviewer.user_of(token, _source(request))):
            return user
        if user := self._certified_user(request):
            return user
        try:
            return self._trusted(request, group)
        except Refused as refusal:
            if refusal.status != 401 and (self._has_credentials or self._on_loopback):
                raise
            raise self._challenge(refusal, bool(token), bool(reviewer.authorities)) from None

    def _trusted(self, request: web.Request, group: RouteGroup) -> Principal:
        """Return a caller whom the daemon's own settings let in, or raise Refused."""
        if self._has_credentials:
            if group is RouteGroup.SCHEDULER:
                self._check_scheduler(request)
            elif self._has_token(request):
                return Principal("the API token")
            else:
                self._check_api_client(request)
            return Principal(f"the certificate of {', '.join(common_names(request)) or 'no name'}")
        if not self._on_loopback:
            raise Refused(403, "this needs tokenFile or tls.clientCaFile in the daemon's settings")
        if not _names_loopback(request.host):  # a page whose name was pointed at 127.0.0.1
            raise Refused(403, "the Host header must name a loopback address")
        return _local_user(request)

    def _vouched_for(self, request: web.Request) -> UserInfo:
        """Return the user whom a standby names. No web page can send that header."""
        try:
            self._trusted(request, RouteGroup.API)
        except Refused as refusal:
            raise Refused(403, f"the leader does not trust this standby: {refusal}") from None
        try:
            named = base64.b64decode(request.headers[ON_BEHALF_OF])
            return msgspec.json.decode(named, type=UserInfo)
        except ValueError:
            raise BadInput(f"{ON_BEHALF_OF} does not name a user") from None

    def _certified_user(self, request: web.Request) -> UserInfo | None:
        """Return the user that a certificate from the cluster's CA names, as Kubernetes would."""
        link, names = request.get_extra_info("ssl_object"), common_names(request)
        if not (names and self._certificates and self._certificates.is_from_cluster(link)):
            return None
        if ssl.cert_time_to_seconds(link.getpeercert()["notAfter"]) < time.time():
            return None  # the connection has outlasted it
        groups = *_subject(request, "organizationName"), "system:authenticated"
        return UserInfo(names[-1], groups=groups)

    def _challenge(self, refusal: Refused, tried_token: bool, certificates: bool) -> Refused:
        accepted = "token, certificate" if certificates and self._certificates else "token"
        problem = "this needs Kubernetes credentials"
        if tried_token:
            problem = "neither the cluster nor podyard accepts this token"
        elif refusal.status == 401:
            problem = f"{refusal}; Kubernetes credentials would do too"
        headers = {"WWW-Authenticate": 'Basic realm="podyard"', ACCEPTS: accepted}
        return Refused(401, problem, headers)

    def _has_certificate(self, request: web.Request) -> bool:
        """Return whether the caller has a certificate from `tls.clientCaFile`."""
        link = request.get_extra_info("ssl_object")
        return bool(link and self._certificates and self._certificates.is_from_client_ca(link))

    def _check_scheduler(self, request: web.Request) -> None:
        if not self._has_certificate(request):
            raise Refused(403, "this needs a client certificate")
        names = common_names(request)
        if self._schedulers.isdisjoint(names) and not self._is_standby(request):
            raise Refused(
                403, f"the common name {', '.join(names)!r} is not in extender.clientNames"
            )

    def _check_api_client(self, request: web.Request) -> None:
        if not self._has_certificate(request):
            challenge = {"WWW-Authenticate": 'Basic realm="podyard"'}
            raise Refused(401, "this needs the API token or a client certificate", challenge)
        for name in common_names(request):
            if name in self._schedulers and not self._is_standby(request):
                raise Refused(403, "a certificate in extender.clientNames opens only /scheduler/")
            # kube-scheduler's own certificate comes from the cluster's CA, as every kubelet's does.
            if name.startswith("system:") and not self._is_standby(request):
                raise Refused(403, f"{name!r} names a part of Kubernetes, which may not call this")

    def _is_standby(self, request: web.Request) -> bool:
        link = request.get_extra_info("ssl_object")
        return self._certificates is not None and self._certificates.is_like_ours(link)

    def _has_token(self, request: web.Request) -> bool:
        offered = credentials.token(request)
        return self.token is not None and hmac.compare_digest(offered, self.token.encode())


def common_names(request: web.Request) -> list[str]:
    """Return the common names in the caller's verified certificate."""
    return _subject(request, "commonName")


def _subject(request: web.Request, attribute: str) -> list[str]:
    subject = (request.get_extra_info("peercert") or {}).get("subject", ())
    return [value for part in subject for key, value in part if key == attribute]


def _follows_link(request: web.Request) -> bool:
    """Return whether a person opens a page, which the site that links to it cannot read."""
    how = request.method, *map(request.headers.get, ("Sec-Fetch-Mode", "Sec-Fetch-Dest"))
    return how == ("GET", "navigate", "document") and credentials.wants_page(request)


def refuse_other_sites(request: web.Request) -> None:
    """Refuse another site's request, to which a browser attaches what credentials it remembers."""
    origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site", "none")
    if site == "same-origin":  # the browser knows better than a Host that a proxy may have changed
        return
    if site != "none" or (origin is not None and origin.partition("://")[2] != request.host):
        raise Refused(403, "requests from other sites' pages are not accepted")


def _source(request: web.Request) -> object:
    """Return the caller's address, or their UID if they are on this machine."""
    return _uid_of(request) if is_loopback(request.remote or "") else request.remote


def _uid_of(request: web.Request) -> int | None:
    client, server = request.get_extra_info("peername"), request.get_extra_info("sockname")
    return local_users.owner(client, server) if client and server else None


def _local_user(request: web.Request) -> Principal:
    uid = _uid_of(request)
    if not local_users.is_trusted(uid):
        caller = "a user that the kernel did not name" if uid is None else f"UID {uid}"
        raise Refused(
            401,
            f"with no credentials set, only root and the daemon's own user (UID {os.geteuid()}) "
            f"are served, and this call came from {caller}: call as one of them, such as with "
            "sudo, or set tokenFile in the daemon's settings and give --token-file",
            # Not Basic, which would have a browser ask for a password that does not exist.
            {"WWW-Authenticate": 'Bearer realm="podyard"'},
        )
    return Principal(f"the local user with UID {uid}")


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
