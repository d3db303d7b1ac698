"""Work that pauses now and then, so that an event loop can serve others in between."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

# It pauses only while it has no transaction open.
Steps = Generator[None, None, T]


def to_the_end(steps: Steps[T]) -> T:
    """Take all the steps without a pause, and return their result."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
