"""Decides who may call which route."""

import hmac
import os
from enum import Enum, auto
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from aiohttp import web

from podyard.connection import read_token
from podyard.daemon.http import credentials, local_users
from podyard.daemon.http.replies import Refused
from podyard.errors import BadInput
from podyard.logs import Log
from podyard.settings.extender import KUBE_SCHEDULER_NAMES
from podyard.settings.schema import Settings
from podyard.text import is_loopback

if TYPE_CHECKING:
    from podyard.daemon.http.certificates import Certificates

log = Log(__name__)


class RouteGroup(Enum):
    """Groups the routes that are guarded alike."""

    OPEN = auto()
    SELF_GUARDED = auto()  # OSCAR's routes have credentials of their own
    SCHEDULER = auto()
    API = auto()

    @classmethod
    def of(cls, path: str) -> "RouteGroup":
        """Return the group of the route with this path."""
        if path in ("/healthz", "/readyz", "/metrics"):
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

    def check(self, request: web.Request, group: RouteGroup) -> None:
        """Raise Refused unless the caller may use this group of routes."""
        # A browser attaches remembered passwords and certificates to any page's requests.
        origin = request.headers.get("Origin")
        foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if foreign or (origin is not None and origin.partition("://")[2] != request.host):
            raise Refused(403, "requests from other sites' pages are not accepted")
        if self._has_credentials:
            if group is RouteGroup.SCHEDULER:
                self._check_scheduler(request)
            elif not self._has_token(request):
                self._check_api_client(request)
        elif not self._on_loopback:
            raise Refused(403, "this needs tokenFile or tls.clientCaFile in the daemon's settings")
        elif not _names_loopback(request.host):  # a page whose name was pointed at 127.0.0.1
            raise Refused(403, "the Host header must name a loopback address")
        else:
            _check_local_user(request)

    def _check_scheduler(self, request: web.Request) -> None:
        if not request.get_extra_info("peercert"):
            raise Refused(403, "this needs a client certificate")
        names = common_names(request)
        if self._schedulers.isdisjoint(names) and not self._is_standby(request):
            raise Refused(
                403, f"the common name {', '.join(names)!r} is not in extender.clientNames"
            )

    def _check_api_client(self, request: web.Request) -> None:
        if not request.get_extra_info("peercert"):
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
        offered = credentials.bearer(request) or credentials.basic(request).partition(b":")[2]
        return self.token is not None and hmac.compare_digest(offered, self.token.encode())


def common_names(request: web.Request) -> list[str]:
    """Return the common names in the caller's verified certificate."""
    subject = (request.get_extra_info("peercert") or {}).get("subject", ())
    return [value for part in subject for key, value in part if key == "commonName"]


def _check_local_user(request: web.Request) -> None:
    client, server = request.get_extra_info("peername"), request.get_extra_info("sockname")
    uid = local_users.owner(client, server) if client and server else None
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


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
