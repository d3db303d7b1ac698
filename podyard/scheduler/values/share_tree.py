"""The tree of shares, and which share and user each pod is charged to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from podyard.model.pod import Pod
from podyard.model.quantity import to_amount
from podyard.model.workload import Workload
from podyard.settings.placement import PlacementSettings
from podyard.settings.shares import Share, TimeLimit, claims

Amounts = Mapping[str, int]  # by resource
# The accounts that a pod is charged to, from a share at the top down to a user.
Tenant = tuple[str, ...]

CLUSTER = ""  # the account above those at the top

_MOST_CACHED = 65_536


@dataclass(eq=False, slots=True)
class ShareNode:
    """A share, with what it inherits filled in."""

    name: str
    parent: "ShareNode | None" = field(repr=False)
    weight: float
    guarantee: dict[str, int]  # as stated, or else the sum of its children's; not scaled down
    caps: Amounts
    user_caps: Amounts  # its own; those of its ancestors hold as well
    max_priority: int | None  # the lowest that it or an ancestor states
    time_limit: TimeLimit  # each part from the nearest share that states it, or else the cluster's
    is_one_namespace: bool  # it covers just the namespace of its name, unless it has children
    children: list["ShareNode"] = field(default_factory=list, repr=False)
    path: tuple["ShareNode", ...] = field(default=(), repr=False)  # itself, and then its ancestors
    descendants: set[str] = field(default_factory=set, repr=False)  # their names

    def title(self, namespace: str) -> str:
        """Return what to call it in a message about a pod of this namespace."""
        is_namespace = self.name == namespace and self.is_one_namespace and not self.children
        return f"{'namespace' if is_namespace else 'share'} {self.name}"


class Cap(NamedTuple):
    """A limit on what one account may hold."""

    account: str
    amounts: Amounts
    share: ShareNode  # the one that states it
    per_user: bool


@dataclass(eq=False, frozen=True, slots=True)
class Payer:
    """A share and a user. Use is counted in *accounts*: one for each share, and each user of it."""

    share: ShareNode
    namespace: str
    user: str  # empty if the pod names none
    tenant: Tenant
    accounts: tuple[str, ...]  # the tenant's, and those that only caps need
    caps: tuple[Cap, ...]


class ShareTree:
    """The shares of one version of the settings. It never changes."""

    def __init__(self, settings: PlacementSettings) -> None:
        self.shares: dict[str, ShareNode] = {}  # those that the settings name, parents first
        self._settings = settings
        for name in settings.shares:
            self._add(name)
        for share in reversed(self.shares.values()):
            _inherit_guarantees(share)
        self.has_guarantees = any(share.guarantee for share in self.shares.values())
        limits = settings.time_limit, *(share.time_limit for share in self.shares.values())
        self.has_time_limits = any(each.default or each.max for each in limits)
        self.has_caps = any(share.caps or share.user_caps for share in self.shares.values())
        self.has_max_priority = any(s.max_priority is not None for s in self.shares.values())
        self.headroom = [(h.min_priority, amounts_of(h.resources)) for h in settings.headroom]
        self._claims = {
            namespace: sorted(names, key=lambda name: not settings.shares[name].default)
            for namespace, names in claims(settings.shares).items()
        }
        patterns = (claim.split("*") for claim in self._claims if "*" in claim)
        # The lengths of the patterns' two ends, the most specific first.
        self._pattern_ends = sorted(
            {(len(start), len(end)) for start, end in patterns}, key=lambda n: (-sum(n), -n[0])
        )
        self._user_label = settings.fairness.user_label
        self._payer = lru_cache(_MOST_CACHED)(self._work_out_payer)
        self.covering = lru_cache(_MOST_CACHED)(self._covering)

    def payer(self, pod: Pod) -> Payer:
        """Return the share and the user that the pod is charged to."""
        job, label = pod.workload, self._user_label
        user = (label and pod.labels.get(label)) or job.user
        return self._payer(pod.namespace, job.share, job.queue, user)

    def payer_of(self, job: Workload) -> Payer:
        """Return the share and the user of a job that has no pod yet."""
        return self._payer(job.namespace, job.share, job.queue, job.user)

    def share_of(self, pod: Pod) -> ShareNode:
        """Return the share that the pod is charged to."""
        return self.payer(pod).share

    def uncovered(self, namespace: str) -> ShareNode:
        """Return the share of a namespace that none in the settings covers."""
        name = f"namespace:{namespace}" if namespace in self.shares else namespace
        return self._node(name, Share(), None)

    def above(self, account: str) -> str | None:
        """Return the account within which this one takes turns, or None if it takes none."""
        name, _, rest = account.partition(" ")
        share = self.shares.get(name)
        if not account or rest.startswith("cap "):
            return None
        if not rest:
            return share.parent.name if share and share.parent else CLUSTER
        return f"{name} itself" if share and share.children and rest != "itself" else name

    def _covering(self, namespace: str) -> tuple[ShareNode, ...]:
        """Return the shares that the namespace's pods may choose, with the default first.

        Only the most specific claim counts, so a catch-all share is no way round a cap.
        """
        size = len(namespace)
        ends = (each for each in self._pattern_ends if sum(each) <= size)
        for claim in (namespace, *(f"{namespace[:a]}*{namespace[size - b :]}" for a, b in ends)):
            if names := self._claims.get(claim):
                return tuple(self.shares[name] for name in names)
        return (self.uncovered(namespace),)

    def _work_out_payer(self, namespace: str, asked: str, queue: str, user: str) -> Payer:
        covering = self.covering(namespace)
        by_name = {share.name: share for share in covering}
        names = asked, queue, queue.rpartition(".")[2]  # YuniKorn writes root.science.vision
        share = next((by_name[name] for name in names if name in by_name), covering[0])
        who = f"user {user}" if user else f"namespace {namespace}"
        tenant = [each.name for each in reversed(share.path)]
        if share.children:  # its own pods compete with its children as one more child
            tenant.append(f"{share.name} itself")
        tenant.append(f"{share.name} {who}")
        caps = [Cap(s.name, s.caps, s, False) for s in share.path if s.caps]
        caps += [
            Cap(f"{s.name} cap {who}", s.user_caps, s, True) for s in share.path if s.user_caps
        ]
        accounts = (*tenant, *(cap.account for cap in caps if cap.per_user))
        return Payer(share, namespace, user, tuple(tenant), accounts, tuple(caps))

    def _add(self, name: str) -> ShareNode:
        if name not in self.shares:
            stated = self._settings.shares[name]
            parent = self._add(stated.parent) if stated.parent else None
            self.shares[name] = self._node(name, stated, parent)
            if parent:
                parent.children.append(self.shares[name])
                for ancestor in parent.path:
                    ancestor.descendants.add(name)
        return self.shares[name]

    def _node(self, name: str, stated: Share, parent: ShareNode | None) -> ShareNode:
        above = parent.time_limit if parent else self._settings.time_limit
        longest = stated.time_limit.max or above.max
        usual = stated.time_limit.default or above.default
        priorities = stated.max_priority, parent.max_priority if parent else None
        node = ShareNode(
            name,
            parent,
            stated.weight,
            amounts_of(stated.guarantee),
            amounts_of(stated.caps),
            amounts_of(stated.user_caps),
            min((each for each in priorities if each is not None), default=None),
            TimeLimit(default=min(usual, longest) if usual and longest else usual, max=longest),
            is_one_namespace=stated.namespaces is None,
        )
        node.path = (node, *(parent.path if parent else ()))
        return node


def amounts_of(quantities: Mapping[str, str]) -> dict[str, int]:
    """Return the amounts that a setting's quantities stand for."""
    return {resource: to_amount(resource, each) for resource, each in quantities.items()}


def _inherit_guarantees(share: ShareNode) -> None:
    """Guarantee a share what its children are guaranteed, in the resources that it leaves out."""
    for resource in {name for child in share.children for name in child.guarantee}:
        total = sum(child.guarantee.get(resource, 0) for child in share.children)
        share.guarantee.setdefault(resource, min(total, share.caps.get(resource, total)))
