"""Asks the API server who a caller is, and what they may do."""

from typing import Any

import msgspec

from podyard.kube.access import Permission
from podyard.kube.api import Api
from podyard.kube.errors import ApiError

NEEDS = (
    Permission("create", "tokenreviews", "authentication.k8s.io"),
    Permission("create", "subjectaccessreviews", "authorization.k8s.io"),
)

_TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_AUTHENTICATION = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
_TIMEOUT_SECONDS = 5.0


class UserInfo(msgspec.Struct, frozen=True):
    """A user as Kubernetes knows them."""

    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = {}


class _Status(msgspec.Struct):
    authenticated: bool = False
    user: UserInfo = UserInfo()
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Status


async def user_of(api: Api, token: str) -> UserInfo | None:
    """Return whose token it is, or None if the cluster does not accept it. Raises ApiError."""
    status = await _review(api, _TOKEN_REVIEWS, {"token": token})
    return status.user if status.authenticated and status.user.username else None


async def allows(api: Api, user: UserInfo, need: Permission) -> bool:
    """Return whether the user has a permission. Raises ApiError."""
    who = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra}
    status = await _review(api, _ACCESS_REVIEWS, {**who, "resourceAttributes": need.attributes})
    return status.allowed


async def client_authorities(api: Api) -> str:
    """Return the CAs of the cluster's client certificates as PEM, or nothing if we may not know."""
    try:
        published = await api.get(_AUTHENTICATION, tries=1)
    except ApiError as error:
        if error.status in (403, 404):
            return ""
        raise
    return str(published.get("data", {}).get("client-ca-file", ""))


async def _review(api: Api, path: str, spec: dict[str, Any]) -> _Status:
    # Urgent, since reviews have a rate limit of their own and must not use up that of the binds.
    reply = await api.call("POST", path, {"spec": spec}, timeout=_TIMEOUT_SECONDS, urgent=True)
    try:
        return msgspec.json.decode(reply, type=_Review).status
    except msgspec.DecodeError:
        raise ApiError(0, "the API server's reply is not a review") from None
