"""An event is text, and reaches its container unchanged however many clusters it passes through."""

from typing import Any

import msgspec

from podyard.errors import BadInput

MAX_BYTES = 131_065  # Linux's limit on one variable, less "EVENT=" and the closing NUL

_VARIABLE = "EVENT"
_OSCAR_CONTAINER = "oscar-container"
_DEEPEST = 16

Json = dict[str, Any]


class TooLarge(BadInput):
    """The event would not fit in an environment variable."""


class _Wrapped(msgspec.Struct, forbid_unknown_fields=True):
    storage_provider: str
    event: str


def read(body: bytes, cluster_id: str) -> str:
    """Return the event in a request's body.

    Raises BadInput for one that no environment could hold, here or at a replica.
    """
    if b"\0" in body:
        raise BadInput("the event holds a NUL byte, which an environment variable cannot")
    try:
        event = body.decode()
    except UnicodeDecodeError as error:
        raise BadInput(f"the event is not UTF-8 at byte {error.start}") from None
    if (size := len(wrap(event, cluster_id).encode())) > MAX_BYTES:
        raise TooLarge(f"the event takes {size:,} bytes once wrapped; the limit is {MAX_BYTES:,}")
    return event


def wrap(event: str, cluster_id: str) -> str:
    """Return the event wrapped with our cluster's ID, unless it is wrapped already."""
    return event if _unwrap(event) else msgspec.json.encode(_Wrapped(cluster_id, event)).decode()


def wrappers(event: str) -> list[str]:
    """Return the clusters that have wrapped it, earliest first. Older OSCARs each wrap it again."""
    found: list[str] = []
    while len(found) < _DEEPEST and (wrapped := _unwrap(event)):
        found.insert(0, wrapped.storage_provider)
        event = wrapped.event
    return found


def _unwrap(event: str) -> _Wrapped | None:
    try:
        return msgspec.json.decode(event, type=_Wrapped)
    except ValueError:
        return None


def of_job(job: Json) -> str | None:
    """Return a Job's event.

    It is empty if there is none, and None if it is in a ConfigMap or a Secret.
    """
    entries = (e for e in reversed(_container(job).get("env") or ()) if e["name"] == _VARIABLE)
    entry: Json = next(entries, {})
    return None if entry.get("valueFrom") else str(entry.get("value", "")).replace("$$", "$")


def put(job: Json, event: str) -> None:
    """Give a Job's container the event as its EVENT variable."""
    # The kubelet expands $(NAME), and turns $$ into $.
    set_variable(job, {"name": _VARIABLE, "value": event.replace("$", "$$")})


def set_variable(job: Json, entry: Json) -> None:
    """Set a variable of a Job's container.

    A new one goes first, so that the others can refer to it.
    """
    container = _container(job)
    entries = container.get("env") or []
    if not any(each.get("name") == entry["name"] for each in entries):
        entries = [entry, *entries]
    container["env"] = [entry if each.get("name") == entry["name"] else each for each in entries]


def _container(job: Json) -> Json:
    containers: list[Json] = job["spec"]["template"]["spec"]["containers"]
    return next((c for c in containers if c.get("name") == _OSCAR_CONTAINER), containers[0])
