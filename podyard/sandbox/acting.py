"""Decides what a simulated container does. Its command is read for a few words, and never run."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

_SHELLS = ("sh", "bash", "ash", "dash")
_SLEEP = re.compile(r"sleep (?:(\d{1,12}(?:\.\d*)?|\.\d+)([smhd]?)|inf|infinity)", re.ASCII)
_EXIT = re.compile(r"exit (\d{1,3})", re.ASCII)
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TASK_SECONDS = 5.0


class Act(NamedTuple):
    """How long a simulated container runs, and how it exits."""

    seconds: float
    exit_code: int


def act_of(words: Sequence[str], lasting: bool) -> Act:
    """Return what a command does, following `sleep`, `exit`, `true` and `false`, also in `sh -c`.

    With none of them, a `lasting` container runs for ever and any other succeeds after a while.
    """
    if len(words) >= 3 and words[0].rpartition("/")[2] in _SHELLS and words[1].endswith("c"):
        steps = [" ".join(step.split()) for step in re.split(r"(;|&&|\n)", words[2])]
    else:
        steps = [" ".join(words)]
    seconds, code, understood = 0.0, 0, False
    for step in steps:
        step = step.removeprefix("/usr").removeprefix("/bin/")
        if step == "&&" and code:
            break
        if found := _EXIT.fullmatch(step):
            return Act(seconds, int(found[1]) % 256)
        if found := _SLEEP.fullmatch(step):
            seconds += float(found[1]) * _UNIT_SECONDS[found[2]] if found[1] else math.inf
        if step not in ("", ";", "&&"):
            code = int(step == "false")
        understood = understood or bool(found) or step in ("true", "false")
    if understood:
        return Act(seconds, code)
    return Act(math.inf if lasting else _TASK_SECONDS, 0)
