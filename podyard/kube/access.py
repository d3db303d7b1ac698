"""Asks the cluster which one it is, and what we may do in it."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from podyard.errors import Unreachable
from podyard.kube.api import Api
from podyard.kube.lanes import Lanes

_AT_ONCE = 12  # the watches then take over their connections


class Permission(NamedTuple):
    """A permission that podyard or a caller needs."""

    verb: str
    resource: str  # such as pods, or pods/binding
    group: str = ""
    namespace: str = ""  # empty for all
    name: str = ""

    @property
    def attributes(self) -> dict[str, str]:
        """Return it as the `resourceAttributes` of an access review."""
        resource, _, subresource = self.resource.partition("/")
        return {**self._asdict(), "resource": resource, "subresource": subresource}

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        return f"{self.verb} {self.resource}{where}"


CLUSTER_ID = Permission("get", "namespaces", name="kube-system")


async def cluster_id(api: Api) -> str:
    """Return the UID of kube-system, which lasts as long as the cluster does."""
    namespace = await api.get("/api/v1/namespaces/kube-system")
    return str(namespace["metadata"]["uid"])


async def allowed(api: Api, need: Permission) -> bool:
    """Return whether the API server grants us a permission."""
    return await api.allowed(need.attributes, tries=3)


async def missing(api: Api, needs: Iterable[Permission]) -> list[Permission]:
    """Return those of the permissions that we lack."""
    wanted = list(dict.fromkeys(needs))
    lanes = Lanes(_AT_ONCE)

    async def ask(need: Permission) -> bool:
        async with lanes.one():
            return await allowed(api, need)

    answers = [await ask(wanted[0])]  # alone, so that an outage costs one call
    answers += await asyncio.gather(*map(ask, wanted[1:]))
    return [need for need, yes in zip(wanted, answers, strict=True) if not yes]


async def require(api: Api, needs: Iterable[Permission], roles: str = "rbac.yaml") -> None:
    """Raise an error that names every permission that is missing."""
    if lacking := ", ".join(map(str, await missing(api, needs))):
        raise Unreachable(
            f"missing permission in context {api.credentials.context}: {lacking}; "
            f"config/{roles} grants what podyard needs"
        )
