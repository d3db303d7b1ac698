"""Spells amounts, times and addresses for the templates, which have these as filters."""

import re
import shlex
import time
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from itertools import pairwise
from typing import Any
from urllib.parse import quote, urlencode
from zlib import crc32

from podyard.model.quantity import to_amount
from podyard.model.resources import is_bytes
from podyard.model.resources import is_gpu as is_gpu
from podyard.model.workload import GANG, POD

_BYTES = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_NAMES = {"cpu": "CPUs", "memory": "Memory", "pods": "Pods", "ephemeral-storage": "Disk"}
_TIME = re.compile(r"(2[0-9]{3}-[01][0-9]-[0-3][0-9]T[0-9]{2}:[0-9]{2}:[0-9]{2}Z)")
_COLOURS = 8  # as many as console.css has


def resource_name(resource: str) -> str:
    """Return what a heading calls the resource."""
    if is_gpu(resource):
        return "GPUs" if resource == "nvidia.com/gpu" else f"GPUs ({resource.partition('/')[0]})"
    return _NAMES.get(resource, resource)


def number(value: float) -> str:
    """Return a number with about three figures, which is never rounded to nothing."""
    if value and abs(value) < 1:
        return f"{value:.2g}" if abs(value) >= 0.001 else "<0.001"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}".removesuffix(".0")


def amount(value: int | str, resource: str) -> str:
    """Return an amount or a quantity as people read it, such as `1.5` CPUs or `96 GiB`."""
    value = to_amount(resource, value) if isinstance(value, str) else value
    if is_bytes(resource) and value:
        power = min((abs(value).bit_length() - 1) // 10, len(_BYTES) - 1)
        return f"{number(value / 1024**power)} {_BYTES[power]}"
    return number(value / 1000 if resource == "cpu" else value)


def in_words(value: int | str, resource: str) -> str:
    """Return an amount with its resource, such as `1 GPU` or `96 GiB of memory`."""
    figure, name = amount(value, resource), resource_name(resource)
    if is_bytes(resource):
        return f"{figure} of {name.lower() if resource in _NAMES else name}"
    return f"{figure} {name.replace('Us', 'U') if figure == '1' else name.replace('Pods', 'pods')}"


def gpus(requests: Mapping[str, str]) -> int:
    """Return how many GPUs of any maker the quantities hold."""
    return sum(to_amount(name, value) for name, value in requests.items() if is_gpu(name))


def seconds(moment: str | float) -> float:
    """Return the seconds since 1970 of a time that may be in RFC 3339."""
    return datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment


def span(length: float) -> str:
    """Return a duration in its largest unit, with the next one too while that still matters."""
    length = round(abs(length))
    for (name, size), (lesser, part) in pairwise(_UNITS):
        if length >= size:
            count, rest = length // size, length % size // part
            return f"{count}{name} {rest}{lesser}" if rest and count < 10 else f"{count}{name}"
    return f"{length}s"


def relative(moment: str | float) -> str:
    """Return a time as `in 58m` or `3h ago`."""
    ahead = seconds(moment) - time.time()
    if abs(ahead) < 1:
        return "now"
    return f"in {span(ahead)}" if ahead > 0 else f"{span(ahead)} ago"


def day(text: str) -> str:
    """Return a day as `Mar 5`, or a month as `Mar 2026`."""
    if text.count("-") == 1:
        return f"{date.fromisoformat(f'{text}-01'):%b %Y}"
    return f"{date.fromisoformat(text):%b %-d}"


def around_times(text: str) -> list[str]:
    """Split a sentence so that every second piece is a time in RFC 3339."""
    return _TIME.split(text)


def percent(part: float, whole: float = 1.0) -> str:
    """Return a length for SVG, from 0% to 100%."""
    return f"{100 * min(max(part / whole, 0), 1) if whole else 0:.2f}%"


def job_path(job: Mapping[str, Any]) -> str:
    """Return the address of a job's page, from the console's root."""
    which = urlencode({key: job[key] for key in ("uid",) if job.get(key)})
    return f"jobs/{job['namespace']}/{quote(job['name'], safe='')}{'?' if which else ''}{which}"


def job_arguments(job: Mapping[str, Any]) -> str:
    """Return the words by which a command names the job, quoted for a shell."""
    kind = job["kind"].lower() if job["kind"] in (GANG, POD) else "job"
    return shlex.join([f"{kind}/{job['name']}", "-n", job["namespace"]])


def colours(names: Iterable[str]) -> dict[str, int]:
    """Give each name a colour, which is the same on every page unless two would clash."""
    chosen: dict[str, int] = {}
    for name in sorted(set(names)):
        taken, first = set(chosen.values()), crc32(name.encode())
        options = ((first + step) % _COLOURS for step in range(_COLOURS))
        chosen[name] = next((each for each in options if each not in taken), first % _COLOURS)
    return chosen


FILTERS = (
    *(resource_name, number, amount, in_words, gpus, seconds, span, relative, day, percent),
    *(job_path, job_arguments, around_times),
)
