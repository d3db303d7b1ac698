"""Defines which pods are sent which files."""

from pathlib import Path, PurePosixPath

from podyard.model.meta import Labels
from podyard.model.names import check_namespace
from podyard.settings.section import Section

MARKER = ".podyard-staged"  # the archive's last entry


class StagedFile(Section, frozen=True):
    """A file or folder to send, and where it goes."""

    source: Path
    destination: str = "./"

    def __post_init__(self) -> None:
        if "\0" in self.destination or ".." in PurePosixPath(self.destination).parts:
            raise ValueError("destination must be a path with no '..' in it")
        if self.entry == "." or self.entry.endswith(".."):
            raise ValueError(f"{self.source} has no name of its own, so destination must give one")
        if self.entry == MARKER:
            raise ValueError(f"the name {MARKER} is kept for the end of the archive")

    @property
    def entry(self) -> str:
        """Return its name in the archive, which is relative to the folder that tar unpacks in."""
        path = PurePosixPath(self.destination.lstrip("/"))
        into_folder = self.destination.endswith("/") or not path.name
        return str(path / self.source.name if into_folder else path)


class StagingRule(Section, frozen=True):
    """An entry of `staging`."""

    namespace: str
    selector: dict[str, str]
    files: tuple[StagedFile, ...]

    def __post_init__(self) -> None:
        if not (self.namespace and self.selector and self.files):
            raise ValueError("a rule needs a namespace, a selector and files, none of them empty")
        check_namespace(self.namespace, "namespace")

    def matches(self, namespace: str, labels: Labels) -> bool:
        """Return whether a pod with this namespace and these labels is sent the files."""
        return namespace == self.namespace and self.selector.items() <= labels.items()
