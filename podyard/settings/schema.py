"""Defines every setting, with its default. docs/settings.md says what each means."""

import hashlib
import os
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from podyard.model.duration import Duration
from podyard.model.names import DOTTED_NAME, check_namespace
from podyard.settings.admission import AdmissionSettings
from podyard.settings.delegation import DelegationSettings
from podyard.settings.extender import ExtenderSettings
from podyard.settings.history import HistorySettings
from podyard.settings.monitor import MonitorSettings
from podyard.settings.node_shapes import NodeShape
from podyard.settings.placement import PlacementSettings
from podyard.settings.planners import PlannerSettings
from podyard.settings.section import Positive, Rate, Section
from podyard.settings.shares import check_tree
from podyard.settings.staging import StagingRule
from podyard.settings.usage import UsageSettings
from podyard.settings.volumes import VolumeSettings

_WORD = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_LABEL = re.compile(rf"([a-z0-9.-]{{1,253}}/)?{_WORD}=({_WORD})?", re.ASCII)
# These may change while podyard runs. Workers learn of them from the leader.
RELOADABLE = ("shares", "fairness", "headroom", "time_limit")
_PER_MACHINE = (
    *("threadiness", "kubeconfig", "context", "redis", "state_dir", "log", "api"),
    *("listen", "advertise", "token_file", "tls", "access", "reports", "lease"),
)


class ApiSettings(Section, frozen=True):
    """The settings under `api`."""

    qps: Rate = 2000
    burst: Positive = 4000
    timeout: Duration = Duration(10)
    watch_timeout: Duration = Duration(30)

    def __post_init__(self) -> None:
        if not self.timeout or not self.watch_timeout:
            raise ValueError("timeouts must be above zero")


class ReportSettings(Section, frozen=True):
    """The settings under `reports`."""

    qps: Rate = 100
    burst: Positive = 200


class LogSettings(Section, frozen=True):
    """The settings under `log`."""

    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"
    dir: Path | None = None


class LeaseSettings(Section, frozen=True):
    """The settings under `lease`."""

    enabled: bool = True
    namespace: str = "kube-system"
    duration: Duration = Duration(10)
    renew_every: Duration = Duration(2)
    renew_deadline: Duration = Duration(7)

    def __post_init__(self) -> None:
        if not 0 < self.renew_every < self.renew_deadline < self.duration:
            raise ValueError("it needs 0 < renewEvery < renewDeadline < duration")
        check_namespace(self.namespace, "namespace")


class TlsSettings(Section, frozen=True):
    """The settings under `tls`."""

    cert_file: Path | None = None
    key_file: Path | None = None
    client_ca_file: Path | None = None

    def __post_init__(self) -> None:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("certFile and keyFile go together")
        if self.client_ca_file and not self.cert_file:
            raise ValueError("clientCaFile needs certFile and keyFile")


class AccessSettings(Section, frozen=True):
    """The settings under `access`."""

    kubernetes: bool = True
    public_metrics: bool = False


class Settings(PlacementSettings, frozen=True):
    """All of podyard's settings."""

    scheduler_name: str = "podyard"
    threadiness: Annotated[int, msgspec.Meta(ge=0, le=256)] = 2
    dry_run: bool = False
    kubeconfig: Path | None = None
    context: str | None = None
    redis: str | None = None
    state_dir: Path | None = None
    listen: str = "127.0.0.1:9470"
    advertise: str | None = None
    token_file: Path | None = None
    tls: TlsSettings = TlsSettings()
    access: AccessSettings = AccessSettings()
    log: LogSettings = LogSettings()
    api: ApiSettings = ApiSettings()
    reports: ReportSettings = ReportSettings()
    lease: LeaseSettings = LeaseSettings()
    admission: AdmissionSettings = AdmissionSettings()
    monitor: MonitorSettings = MonitorSettings()
    history: HistorySettings = HistorySettings()
    usage: UsageSettings = UsageSettings()
    volumes: VolumeSettings = VolumeSettings()
    planners: PlannerSettings = PlannerSettings()
    delegation: DelegationSettings = DelegationSettings()
    extender: ExtenderSettings = ExtenderSettings()
    node_shapes: tuple[NodeShape, ...] = ()
    staging: tuple[StagingRule, ...] = ()

    def __post_init__(self) -> None:
        if len(self.scheduler_name) > 63 or not DOTTED_NAME.fullmatch(self.scheduler_name):
            raise ValueError(
                f"schedulerName {self.scheduler_name[:80]!r} must be at most 63 lower-case "
                "letters, digits, '-' and '.', with a letter or digit at each end "
                "and beside each '.'"
            )
        if self.scheduler_name == "default-scheduler":
            raise ValueError("schedulerName default-scheduler belongs to kube-scheduler")
        if self.redis and not re.match(r"(rediss?(\+sentinel)?|unix)://", self.redis):
            raise ValueError(
                "redis must be a URL that begins with redis://, rediss://, unix://, "
                "redis+sentinel:// or rediss+sentinel://"
            )
        if self.advertise and not self.advertise.startswith(("http://", "https://")):
            raise ValueError("advertise must be a URL that begins with http:// or https://")
        for key, value in self.node_selector.items():
            if not _LABEL.fullmatch(f"{key}={value}"):
                raise ValueError(f"nodeSelector: no node can have the label {key}={value}")
        for key, value in self.admission.tolerate.items():
            if not _LABEL.fullmatch(f"{key}={value}"):
                raise ValueError(f"admission.tolerate: no node can have the taint {key}={value}")
        _split_address(self.listen)
        check_tree(self.shares)

    @property
    def listen_address(self) -> tuple[str, int]:
        """Return the host and port of `listen`."""
        return _split_address(self.listen)

    @property
    def state_folder(self) -> Path:
        """Return `stateDir`, or else its default."""
        if self.state_dir:
            return self.state_dir
        home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        return Path(home, "podyard", self.queue_prefix)

    @property
    def queue_prefix(self) -> str:
        """Return the prefix of our names in Redis.

        A dry run has its own, so that it can share a Redis with the real daemon.
        """
        return f"{self.scheduler_name}-dry-run" if self.dry_run else self.scheduler_name

    def reloaded(self, other: "Settings") -> "Settings":
        """Return these settings with the other's values for those that can be reloaded."""
        return msgspec.structs.replace(self, **{name: getattr(other, name) for name in RELOADABLE})

    @property
    def digest(self) -> str:
        """Return a hash of the settings that a worker must share with the leader."""
        shared = {
            name: getattr(self, name)
            for name in self.__struct_fields__
            if name not in (*_PER_MACHINE, *RELOADABLE)
        }
        return hashlib.sha256(
            msgspec.json.encode(shared, enc_hook=str, order="sorted")
        ).hexdigest()[:16]


def _split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:/]*)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"listen {address[:80]!r} must be HOST:PORT, such as 127.0.0.1:9470")
    return match[1] or match[2] or "::", int(match[3])
