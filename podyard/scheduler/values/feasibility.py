"""The answers to whether some work could run."""

from typing import Literal

from podyard.model.meta import Value


class Feasibility(Value, frozen=True):
    """Whether the pods of a check fit now, later or never."""

    verdict: Literal["now", "later", "never"]
    error: str | None = None  # why never
    reasons: tuple[str, ...] = ()  # why not now
    start: float | None = None  # estimated, for later
    warnings: tuple[str, ...] = ()


class NeverFits(Value, frozen=True):
    """Why a pending pod, or the gang that it waits for, could never be placed."""

    message: str
    # False if the pod may yet run, for example under another scheduler. It must not be deleted.
    certain: bool
