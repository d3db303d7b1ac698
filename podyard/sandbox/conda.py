"""Installs conda packages with no conda on the machine. It needs the `sandbox` extra."""

from collections.abc import Sequence
from pathlib import Path

import rattler
from rattler.install import InstallerReporter
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn


class _Downloads(InstallerReporter):
    """Shows one bar for all packages, since the library's own bars overflow 80 columns."""

    def __init__(self, progress: Progress, total: int) -> None:
        self._progress = progress
        self._bar = progress.add_task("", total=total)
        self._bytes: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._bytes[download_idx] = progress
        self._progress.update(self._bar, completed=sum(list(self._bytes.values())))


async def install(channel: str, specs: Sequence[str], staging: Path, final_prefix: Path) -> None:
    """Fill `staging`/prefix with files that expect to be moved to `final_prefix`."""
    client = rattler.Client.default_client()
    records = await rattler.solve(
        [channel],
        specs,
        gateway=rattler.Gateway(staging / "index", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    size = sum(record.size or 0 for record in records)
    console = Console(stderr=True, highlight=False)
    console.print(f"Downloading {len(records)} packages, {size / 1e6:.0f} MB")
    columns = (BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, disable=not console.is_interactive) as progress:
        await rattler.install(
            records,
            staging / "prefix",
            alternative_target_prefix=final_prefix,
            cache_dir=staging / "packages",
            client=client,
            reporter=_Downloads(progress, size),  # type: ignore[abstract]  # the rest do nothing
        )
