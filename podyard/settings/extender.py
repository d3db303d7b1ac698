"""Defines the settings for serving kube-scheduler as an extender."""

from podyard.model.duration import Duration
from podyard.settings.section import Section

# The common name that kubeadm and most installers give it, and the program's own name.
KUBE_SCHEDULER_NAMES = ("system:kube-scheduler", "kube-scheduler")


class ExtenderSettings(Section, frozen=True):
    """The settings under `extender`."""

    enabled: bool = False
    client_names: tuple[str, ...] = KUBE_SCHEDULER_NAMES
    hold_timeout: Duration = Duration(30)

    def __post_init__(self) -> None:
        if not self.hold_timeout:
            raise ValueError("holdTimeout must be above zero")
        if self.enabled and not self.client_names:
            raise ValueError("clientNames is empty, so nobody could call the extender")
        if not all(self.client_names):
            raise ValueError("clientNames cannot hold an empty name")
