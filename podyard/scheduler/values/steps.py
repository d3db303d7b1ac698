"""Work that pauses now and then, so that an event loop can serve others in between."""

from collections.abc import Generator, Iterator, Sequence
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


def in_batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Yield the items in order, so many at a time."""
    return (items[at : at + size] for at in range(0, len(items), size))
