"""Defines the settings for the namespaces that are labelled as podyard's."""

from msgspec import field

from podyard.settings.section import Section


class AdmissionSettings(Section, frozen=True):
    """The settings under `admission`."""

    tolerate: dict[str, str] = field(default_factory=dict)  # besides the labels of nodeSelector
    trusted_users: tuple[str, ...] = ()
