"""What a caller with Kubernetes credentials may see and do, as the cluster's authorizer says."""

from collections.abc import Callable, Iterable

from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http.replies import NotYet, Refused
from podyard.daemon.http.reviewer import DENIAL_SECONDS, Reviewer
from podyard.daemon.http.rights import Principal, outside
from podyard.errors import BadInput
from podyard.kube.access import Permission
from podyard.kube.reviews import UserInfo
from podyard.model.kinds import NAMESPACES
from podyard.model.names import DNS_LABEL

_DENIALS_PER_SECOND = 2  # that one user's lists may have reviewed again
_OLDEST_DENIAL = 300.0
_SEARCHED_AT_ONCE = 32


class ClusterUser(Principal):
    """A user of the cluster, who sees the namespaces in which they may get pods."""

    def __init__(self, info: UserInfo, reviewer: Reviewer, context: DaemonContext) -> None:
        super().__init__(info.username)
        self.info, self._reviewer, self._context = info, reviewer, context

    async def namespace_filter(self, among: set[str] | None = None) -> Callable[[str], bool]:
        """Return a test for the namespaces that the user may see."""
        if await self.sees_everything():
            return lambda _: True
        if among is None:
            return (await self._permitted("pods", self._namespaces())).__contains__
        existing = among.intersection(self._namespaces())
        return (await self._permitted("pods", existing, DENIAL_SECONDS)).__contains__

    async def visible(self, namespaces: Iterable[str]) -> set[str]:
        """Return those of the namespaces that the user may see."""
        if await self.sees_everything():
            return set(namespaces)
        return await self._permitted("pods", namespaces)

    async def with_logs(self, namespaces: Iterable[str]) -> set[str]:
        """Return those of the namespaces whose pods' logs the user may read."""
        return await self._permitted("pods/log", namespaces, DENIAL_SECONDS)

    async def require(self, namespace: str) -> None:
        """Raise Refused unless the user may see the namespace."""
        if not DNS_LABEL.fullmatch(namespace):
            raise BadInput(f"namespace: {namespace[:80]!r} is not the name of a namespace")
        if not (await self._may(_to_get("pods", namespace)) or await self.is_operator()):
            raise outside(namespace, self.name)

    async def require_any_namespace(self) -> None:
        """Raise Refused unless the user may see some namespace."""
        if await self.sees_everything():
            return
        names = self._namespaces()
        # Service accounts, and many people, have their namespace in their name or a group's.
        words = {word for name in (self.name, *self.info.groups) for word in name.split(":")}
        words.add(self._reviewer.last_namespace(self.name))
        if await self._permitted("pods", words.intersection(names)):
            return
        for at in range(0, len(names), _SEARCHED_AT_ONCE):
            if await self._permitted("pods", names[at : at + _SEARCHED_AT_ONCE]):
                return
        raise Refused(403, f"{self.name} may not get pods in any namespace")

    async def require_operator(self, verb: str) -> None:
        """Raise Refused unless the user has an operator's right to `get` or to `update`."""
        if not await self._may(self._to_operate(verb)):
            raise Refused(
                403,
                f"this is for operators, and {self.name} may not {verb} schedulers.podyard; "
                "the ClusterRole podyard-operator grants that",
            )

    async def sees_everything(self) -> bool:
        """Return whether the user may get pods in the whole cluster, or is an operator."""
        return await self._may(_to_get("pods", "")) or await self.is_operator()

    async def may_read_all_metrics(self) -> bool:
        """Return whether the user may read the series that name namespaces, shares and users."""
        scrape = self._to_operate("get")._replace(resource="schedulers/metrics")
        return await self._may(scrape) or await self.sees_everything()

    async def is_operator(self) -> bool:
        """Return whether the user may read the routes that are not `for_users`."""
        return await self._may(self._to_operate("get"))

    def _to_operate(self, verb: str) -> Permission:
        # No such resource is served. RBAC grants it by name all the same.
        return Permission(verb, "schedulers", "podyard", name=self._context.settings.scheduler_name)

    def _namespaces(self) -> list[str]:
        informer = self._context.informers[NAMESPACES.name]
        if not informer.synced.is_set():
            raise NotYet("the cluster has not been read yet")
        return [namespace.name for namespace in informer.items.values()]

    async def _may(self, need: Permission) -> bool:
        return (await self._reviewer.allows(self.info, [need]))[0]

    async def _permitted(
        self, resource: str, namespaces: Iterable[str], denial_seconds: float = 0
    ) -> set[str]:
        names = [name for name in set(namespaces) if DNS_LABEL.fullmatch(name)]
        # Kubernetes cannot list a user's namespaces, so each is reviewed, and most are denied.
        spread = len(self._context.informers[NAMESPACES.name].items) / _DENIALS_PER_SECOND
        age = denial_seconds or min(max(spread, DENIAL_SECONDS), _OLDEST_DENIAL)
        answers = await self._reviewer.allows(self.info, [_to_get(resource, n) for n in names], age)
        return {name for name, allowed in zip(names, answers, strict=True) if allowed}


def _to_get(resource: str, namespace: str) -> Permission:
    return Permission("get", resource, namespace=namespace)
