"""How a route says who may call it, and how it learns what its caller may see.

A route is for operators unless it is marked `for_users`. Whatever it returns to a user then passes
through `redaction`, which says how a reply marks what belongs to a namespace.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TypeVar

from podyard.daemon.http.replies import Refused

PRINCIPAL: ContextVar["Principal"] = ContextVar("principal")

_Handler = TypeVar("_Handler", bound=Callable[..., object])


class Principal:
    """A caller who has proved who they are. One of this base class may see and do everything."""

    def __init__(self, name: str) -> None:
        self.name = name

    async def namespace_filter(self, among: set[str] | None = None) -> Callable[[str], bool]:
        """Return a test for the namespaces that the caller may see, to use before paging.

        Each costs a review, so give `among` if only those can matter.
        """
        return lambda _: True

    async def visible(self, namespaces: Iterable[str]) -> set[str]:
        """Return those of the namespaces that the caller may see."""
        return set(namespaces)

    async def require(self, namespace: str) -> None:
        """Raise Refused unless the caller may see the namespace."""

    async def sees_everything(self) -> bool:
        """Return whether the caller may see every namespace, and what belongs to none."""
        return True

    async def is_operator(self) -> bool:
        """Return whether the caller may read the routes that are not `for_users`."""
        return True


def for_users(handler: _Handler) -> _Handler:
    """Open a route to whoever may get pods in the `namespace` of its path or query.

    If the request names none, any one namespace will do.
    """
    handler.for_users = True  # type: ignore[attr-defined]
    return handler


def is_for_users(handler: object) -> bool:
    """Return whether a route's handler is marked `for_users`."""
    return hasattr(handler, "for_users")


def outside(namespace: str, who: str = "you") -> Refused:
    """Return the refusal for a call about a namespace that the caller may not see."""
    hint = "; name yours, as with -n" if namespace == "default" else ""
    return Refused(403, f"{who} may not get pods in the namespace {namespace[:80]!r}{hint}")


def principal() -> Principal:
    """Return who made the request that is being served."""
    return PRINCIPAL.get()
