"""Reads durations as in Go (`90s`, `1h30m`), with days (`2d`), or as in Slurm (`2-00:00:00`)."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SECONDS["d"] = 86400
_PART = re.compile(r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h|d)")
_PARTS = re.compile(f"(?:{_PART.pattern})+")
# `12:30` is left out, since Slurm reads it as minutes and seconds and most people do not.
_CLOCK = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}):([0-5]?[0-9]):([0-5]?[0-9])")


class Duration(float):
    """A number of seconds. As the type of a setting, it is read with `parse`."""

    @classmethod
    def parse(cls, text: object) -> "Duration":
        """Read a duration in any of the accepted spellings. Raises ValueError."""
        spelled = str(text).strip()
        if spelled == "0":
            return cls(0)
        if clock := _CLOCK.fullmatch(spelled):
            parts = zip(clock.groups("0"), "dhms", strict=True)
            return cls(sum(int(number) * _SECONDS[unit] for number, unit in parts))
        if len(spelled) > 100 or not _PARTS.fullmatch(spelled):
            advice = "write one like 90s or 1h30m, 2d, 02:00:00 or 2-00:00:00"
            raise ValueError(f"{spelled[:40]!r} is not a duration; {advice}")
        return cls(sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(spelled)))


def spell(seconds: float) -> str:
    """Return a duration in whole seconds, spelled so that `Duration.parse` reads it."""
    minutes, rest = divmod(int(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"
