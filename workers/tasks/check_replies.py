"""What a check task returns."""

from podyard.model.meta import Value


class Answer(Value, frozen=True, omit_defaults=True, rename="camel"):
    """The reply to one check, as the API sends it."""

    verdict: str
    ephemeral: bool
    error: str | None
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    estimated_start: str | None = None


class Answers(Value, frozen=True):
    """The answers in order, up to a mistake, a cancellation, or the loss of the journal."""

    answers: list[Answer]
    mistake: str | None = None
    busy: bool = False  # the next one is long, and too many such are under way
