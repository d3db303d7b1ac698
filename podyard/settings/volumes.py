"""Defines the settings for pods whose claims must be bound before they are."""

from podyard.model.duration import Duration
from podyard.settings.section import Section


class VolumeSettings(Section, frozen=True):
    """The settings under `volumes`."""

    bind_timeout: Duration = Duration(600)

    def __post_init__(self) -> None:
        if not self.bind_timeout:
            raise ValueError("bindTimeout must be above zero")
