"""Defines the services whose jobs may go to other clusters, and the only places they may go."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec

from podyard.model.duration import Duration
from podyard.model.names import DNS_LABEL
from podyard.settings.section import Section
from podyard.text import without_secrets

LONGEST_TIMEOUT = 60

_CLUSTER_ID = re.compile(r"[A-Za-z0-9._-]{1,63}")
_HEADER = re.compile(r"[A-Za-z0-9_-]+")
_OVER_HTTP = ("url", "headers", "tokenFile", "caFile", "insecureSkipVerify")
_KEYS = {
    "endpoint": _OVER_HTTP,
    "oscar": (*_OVER_HTTP, "service", "user", "passwordFile"),
    "kubernetes": ("kubeconfig", "context", "namespace", "schedulerName"),
}


class Replica(Section, frozen=True):
    """Another cluster or endpoint that can take a service's jobs."""

    type: Literal["endpoint", "oscar", "kubernetes"]
    priority: Annotated[int, msgspec.Meta(ge=0)] = 0
    cluster_id: str | None = None
    url: str = ""
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    token_file: Path | None = None
    ca_file: Path | None = None
    insecure_skip_verify: bool = False
    service: str | None = None
    user: str | None = None
    password_file: Path | None = None
    kubeconfig: Path | None = None
    context: str | None = None
    namespace: str | None = None
    scheduler_name: str | None = None

    def __post_init__(self) -> None:
        usable = ("type", "priority", "clusterId", *_KEYS[self.type])
        for name, key in zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True):
            if getattr(self, name) and key not in usable:
                raise ValueError(f"a replica of type {self.type} takes no {key}")
        _check_names(service=self.service, namespace=self.namespace)
        _check_cluster_id(self.cluster_id)
        if self.type != "kubernetes":
            self._check_http()
        elif not (self.kubeconfig and self.cluster_id):
            raise ValueError("a replica of type kubernetes needs kubeconfig and clusterId")

    def _check_http(self) -> None:
        url = urlsplit(self.url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("url must be a URL that begins with http:// or https://")
        try:
            url.hostname.encode("idna")
        except UnicodeError:
            raise ValueError("url must hold a valid host name") from None
        if "@" in url.netloc:
            raise ValueError("url must hold no user or password; use tokenFile or passwordFile")
        if not all(map(_HEADER.fullmatch, self.headers)):
            raise ValueError("the name of a header may hold only letters, digits, '-' and '_'")
        if self.type == "oscar":
            if url.query or url.fragment:
                raise ValueError("the url of a replica of type oscar must have no query")
            login = bool(self.user), bool(self.password_file)
            if login != (not self.token_file,) * 2:
                raise ValueError("it needs either user and passwordFile, or tokenFile")

    @property
    def name(self) -> str:
        """Return its name in a Job's record, which must not change while Jobs are on their way."""
        return self.cluster_id or without_secrets(self.url)


class Service(Section, frozen=True):
    """A service whose jobs may be delegated."""

    name: str
    namespace: str = "default"
    token_file: Path | None = None
    job_template: Path | None = None
    threshold: Duration = Duration(0)
    replicas: tuple[Replica, ...] = ()

    def __post_init__(self) -> None:
        _check_names(name=self.name, namespace=self.namespace)
        if bool(self.token_file) != bool(self.job_template):
            raise ValueError("tokenFile and jobTemplate go together")
        if twice := _repeated([replica.name for replica in self.replicas]):
            raise ValueError(f"two replicas are {twice}; give each a clusterId of its own")

    def replica(self, name: str) -> Replica | None:
        """Return the replica of this name, if any."""
        return next((replica for replica in self.replicas if replica.name == name), None)


class ReschedulerSettings(Section, frozen=True):
    """The settings under `delegation.rescheduler`."""

    enabled: bool = True
    interval: Duration = Duration(10)
    threshold: Duration = Duration(30)

    def __post_init__(self) -> None:
        if not self.interval:
            raise ValueError("interval must be above zero")


class DelegationSettings(Section, frozen=True):
    """The settings under `delegation`."""

    cluster_id: str = ""
    services: tuple[Service, ...] = ()
    on_submit: bool = True
    rescheduler: ReschedulerSettings = ReschedulerSettings()
    max_hops: Annotated[int, msgspec.Meta(ge=1, le=16)] = 3
    timeout: Duration = Duration(20)
    rest_for: Duration = Duration(30)
    remember_for: Duration = Duration(86400)
    user: str = "oscar"
    password_file: Path | None = None

    def __post_init__(self) -> None:
        if self.services and not self.cluster_id:
            raise ValueError("services need a clusterId, which names this cluster to the others")
        _check_cluster_id(self.cluster_id)
        if twice := _repeated([service.name for service in self.services]):
            raise ValueError(f"two services are named {twice}")
        if not 0 < self.timeout <= LONGEST_TIMEOUT:
            raise ValueError(f"timeout must be above zero, and at most {LONGEST_TIMEOUT}s")
        if not 0 < self.remember_for < 2**31:
            raise ValueError("rememberFor must be above zero, and under 68 years")

    def service(self, name: str) -> Service | None:
        """Return the service of this name, if any."""
        return next((service for service in self.services if service.name == name), None)

    def choices(
        self, service: Service, visited: Sequence[str], besides: Collection[str]
    ) -> list[Replica]:
        """Return where a job that came through these clusters may go next, best first."""
        if len(visited) >= self.max_hops or self.cluster_id in visited:
            return []
        usable = (r for r in service.replicas if r.name not in besides and r.name not in visited)
        return sorted(usable, key=lambda replica: replica.priority)


def _check_names(**names: str | None) -> None:
    for key, name in names.items():
        if name is not None and not DNS_LABEL.fullmatch(name):
            raise ValueError(f"{key} must be at most 63 lower-case letters, digits and '-'")


def _check_cluster_id(name: str | None) -> None:
    if name and not _CLUSTER_ID.fullmatch(name):
        raise ValueError("clusterId must be at most 63 letters, digits, '.', '-' and '_'")


def _repeated(names: list[str]) -> str | None:
    return next((name for name in names if names.count(name) > 1), None)
