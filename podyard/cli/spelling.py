"""Spells times and amounts for people, in few characters."""

import time
from collections.abc import Mapping
from datetime import datetime
from itertools import pairwise

from podyard.model.resources import is_gpu

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def seconds(timestamp: str) -> float:
    """Return the seconds since 1970 of a time in a reply."""
    return datetime.fromisoformat(timestamp).timestamp()


def span(length: float) -> str:
    """Return a length of time in its largest unit, and in the next too while that matters."""
    whole = max(round(length), 0)
    if whole >= 600:  # or 50m59s would read 50m
        whole = round(whole / 60) * 60
    elif whole >= 120:
        whole -= whole % 60
    for (unit, size), (smaller, part) in pairwise(_UNITS):
        if whole >= size:
            count, rest = whole // size, whole % size // part
            return f"{count}{unit}" + (f"{rest}{smaller}" if rest and count < 10 else "")
    return f"{whole}s"


def since(timestamp: str) -> str:
    """Return how long ago a time was."""
    return span(time.time() - seconds(timestamp))


def until(timestamp: str) -> str:
    """Return how far off a time is."""
    return span(seconds(timestamp) - time.time())


def clock(timestamp: str) -> str:
    """Return a time by the local clock, with its date unless that is today's."""
    local, today = time.localtime(seconds(timestamp)), time.localtime()
    day = "" if local[:3] == today[:3] else "%b %d " if local[0] == today[0] else "%Y-%m-%d "
    return time.strftime(f"{day}%H:%M", local)


def gpus(amounts: Mapping[str, str]) -> int:
    """Return how many whole GPUs of any make the amounts hold."""
    return sum(int(count) for name, count in amounts.items() if is_gpu(name))


def cpus(amounts: Mapping[str, str]) -> float:
    """Return how many CPUs the amounts hold."""
    text = amounts.get("cpu", "0")
    return int(text[:-1]) / 1000 if text.endswith("m") else int(text)
