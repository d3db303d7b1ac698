"""Turns every way in which a call to the API server can fail into one exception."""

import re
from collections.abc import Mapping

import msgspec

from podyard.errors import Unreachable
from podyard.text import one_line

_MAX_RETRY_AFTER = 300.0
_TOO_LARGE = "etcdserver: request is too large", "rpc error: code = ResourceExhausted desc = trying"
# A patch that names a UID and no version meets a later object of that name as an invalid change.
_OTHER_UID = re.compile(r'is invalid: \[?metadata\.uid: Invalid value: "[^"]*": field is immutable')
_DENIAL = re.compile(
    r'cannot (?P<verb>\w+) resource "(?P<resource>[^"/]+)/?(?P<subresource>[^"]*)" '
    r'in API group "(?P<group>[^"]*)"(?: in the namespace "(?P<namespace>[^"]+)")?'
)


class ApiError(Unreachable):
    """A failed call.

    `status` is the HTTP status, or 0 if none came, when the call may have been applied.
    """

    def __init__(self, status: int, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        """Return whether the same call may succeed later.

        A 401 counts, since credentials are then reloaded.
        """
        return self.status in (0, 401, 408, 429) or self.status >= 500

    @property
    def is_about_us(self) -> bool:
        """Return whether the server refused our credentials or our rate, whatever the call was."""
        return self.status in (401, 429)

    @property
    def denied(self) -> dict[str, str] | None:
        """Return the permission that the authorizer found lacking, as a review would name it."""
        found = _DENIAL.search(str(self)) if self.status == 403 else None
        return found.groupdict("") if found else None

    @property
    def too_large(self) -> bool:
        """Return whether the write would take the object past the size that etcd accepts."""
        return self.status == 500 and str(self).startswith(_TOO_LARGE)

    @property
    def outdated(self) -> bool:
        """Return whether the object has changed or gone since the version that the call named."""
        return self.status in (404, 409)


class _Status(msgspec.Struct):
    message: str = ""


def error_from(status: int, headers: Mapping[str, str], body: bytes) -> ApiError:
    """Return the error for a reply that is not a success."""
    try:
        message = msgspec.json.decode(body, type=_Status).message
    except ValueError:  # a proxy's page, or the server's own plain-text 429
        message = body[:200].decode(errors="replace")
    if status == 401:
        message = "the API server did not accept our credentials"
    if message.startswith("no preferred addresses found"):
        message = "its node has no address at which a kubelet answers, as with a simulated node"
    if status == 422 and _OTHER_UID.search(message):
        status = 409
    wait = headers.get("Retry-After", "")
    retry_after = min(float(wait), _MAX_RETRY_AFTER) if wait.isdecimal() else 0.0
    return ApiError(status, f"{one_line(message)[:1000]} (HTTP {status})".lstrip(), retry_after)
