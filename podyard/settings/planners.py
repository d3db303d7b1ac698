"""Defines the settings for calling the planners of planned sets."""

from pathlib import Path

from podyard.model.duration import Duration
from podyard.model.names import check_namespace
from podyard.settings.section import Section

LONGEST_CALL = 300.0


class PlannerTls(Section, frozen=True):
    """The settings under `planners.tls`."""

    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def __post_init__(self) -> None:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("certFile and keyFile go together")
        if self.cert_file and not self.ca_file:
            raise ValueError("certFile needs caFile")


class PlannerSettings(Section, frozen=True):
    """The settings under `planners`."""

    call_timeout: Duration = Duration(15)
    update_period: Duration = Duration(5)
    namespaces: tuple[str, ...] = ()
    tls: PlannerTls = PlannerTls()

    def __post_init__(self) -> None:
        if not 0 < self.call_timeout <= LONGEST_CALL:
            raise ValueError("callTimeout must be above zero, and at most 5m")
        if not self.update_period:
            raise ValueError("updatePeriod must be above zero")
        for name in self.namespaces:
            check_namespace(name, "namespaces")
