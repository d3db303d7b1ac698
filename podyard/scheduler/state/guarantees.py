"""What each share is guaranteed on the nodes that there are, and which work stays within that."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices.amounts import DeviceAmounts
from podyard.scheduler.state.gangs import GangIndex, role_of
from podyard.scheduler.state.shares import NOTHING, Shares
from podyard.scheduler.values.share_tree import Amounts, ShareNode

Requests = Iterable[tuple[str, int]]


class Guarantees:
    """The guarantees of one tree, scaled down where their parent or the cluster is too small.

    A share's work may use any amount of a resource that its guarantee leaves out, as GPU work
    needs CPUs. That does not hold for accelerators, or for a device that any share is guaranteed.
    """

    def __init__(self, cluster: Cluster) -> None:
        settings, capacity = cluster.settings, cluster.index(Shares).capacity()
        top = [share for share in cluster.share_tree.shares.values() if share.parent is None]
        patterns = settings.scoring.accelerators
        self.devices = {name for share in top for name in share.guarantee if "/" in name}
        self.devices |= {r for r in capacity if any(fnmatchcase(r, each) for each in patterns)}
        self.scaled: dict[str, dict[str, int]] = {}  # by share, if it has a guarantee
        room = Counter(capacity)
        for _, amounts in cluster.share_tree.headroom:
            room.subtract(amounts)
        self._divide(+room, top)
        none = dict.fromkeys(self.devices, 0)
        self.limits = {name: none | amounts for name, amounts in self.scaled.items()}

    def _divide(self, room: Amounts, siblings: Sequence[ShareNode]) -> None:
        siblings = [share for share in siblings if share.guarantee]
        for resource in {name for share in siblings for name in share.guarantee}:
            asked = {s.name: s.guarantee[resource] for s in siblings if resource in s.guarantee}
            for name, amount in _scaled_to(room.get(resource, 0), asked).items():
                self.scaled.setdefault(name, {})[resource] = amount
        for share in siblings:
            self._divide(self.scaled[share.name], share.children)


def _scaled_to(room: int, asked: Mapping[str, int]) -> Mapping[str, int]:
    """Return the amounts cut down in proportion. The largest remainders get what is left over."""
    total = sum(asked.values())
    if total <= room:
        return asked
    given = {name: amount * room // total for name, amount in asked.items()}
    by_remainder = sorted(asked, key=lambda name: (-(asked[name] * room % total), name))
    for name in by_remainder[: room - sum(given.values())]:
        given[name] += 1
    return given


def guarantees(cluster: Cluster) -> Guarantees:
    """Return the guarantees as they stand."""
    return cluster.table.fixed(("guarantees", cluster.share_tree), lambda: Guarantees(cluster))


def covers(limits: Amounts, used: Amounts, requests: Requests) -> bool:
    """Return whether the requests draw on a guarantee, and stay within it beside what is used."""
    draws_on_it = False
    for resource, amount in requests:
        if resource in limits:
            if used.get(resource, 0) + amount > limits[resource]:
                return False
            draws_on_it = True
    return draws_on_it


def total_of(pods: Sequence[Pod]) -> tuple[tuple[str, int], ...]:
    """Return what the pods request together."""
    if len(pods) == 1:
        return pods[0].shape.requests
    total: Counter[str] = Counter()
    for shape, count in Counter(pod.shape for pod in pods).items():
        for resource, amount in shape.requests:
            total[resource] += count * amount
    return tuple(total.items())


def asked_by(cluster: Cluster, pods: Sequence[Pod]) -> tuple[tuple[str, int], ...]:
    """Return what the pods request, with the devices that their shared claims have yet to get."""
    total, devices = total_of(pods), cluster.index(DeviceAmounts)
    more = devices.unrequested(pods) if devices.active else None
    return tuple((Counter(dict(total)) + more).items()) if more else total


def demand_of(cluster: Cluster, pods: Sequence[Pod]) -> tuple[tuple[str, int], ...]:
    """Return what the pods would take, with the room for a starting gang's later members."""
    gang = cluster.index(GangIndex).of(pods[0]) if pods[0].gang else None
    total = asked_by(cluster, pods)
    if not (gang and gang.spec.has_later_members) or gang.has_begun:
        return total
    whole, have = Counter(dict(total)), Counter(map(role_of, pods))
    for role in gang.spec.roles:
        if role.shape and (later := role.expected - have[role.name]) > 0:
            whole.update({resource: later * amount for resource, amount in role.shape.requests})
    return tuple((whole | Counter(dict(gang.spec.min_resources))).items())


def guarantor(cluster: Cluster, pods: Sequence[Pod]) -> ShareNode | None:
    """Return the lowest share within whose guarantee the pods would stay if they all started."""
    tree = cluster.share_tree
    if not (tree.has_guarantees and pods):
        return None
    share = tree.share_of(pods[0])
    if not share.path[-1].guarantee or any(tree.share_of(pod) is not share for pod in pods[1:]):
        return None
    limits, used, total = (
        guarantees(cluster).limits,
        cluster.index(Shares).used,
        demand_of(cluster, pods),
    )
    for each in share.path:
        if covers(limits.get(each.name, NOTHING), used.get(each.name, NOTHING), total):
            return each
    return None


def precedence(cluster: Cluster, pods: Sequence[Pod]) -> tuple[bool, int]:
    """Return how strong the pods' claim is against another share's: guarantee, then priority."""
    return guarantor(cluster, pods) is not None, pods[0].priority
