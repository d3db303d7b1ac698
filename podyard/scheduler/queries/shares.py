"""The state of the shares, for the command, the console and the metrics."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

from podyard.model.pod import Pod
from podyard.model.shape import Shape
from podyard.model.workload import SHARE
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.guarantees import guarantees
from podyard.scheduler.state.past_use import PastUse
from podyard.scheduler.state.shares import NOTHING, Ledger, Shares, charge
from podyard.scheduler.values.past_use import AccountHistory
from podyard.scheduler.values.share_status import ShareStatus, UserStatus
from podyard.scheduler.values.share_tree import CLUSTER, Amounts, Payer, ShareNode
from podyard.scheduler.values.steps import Steps

_PODS_PER_STEP, _SHARES_PER_STEP = 5000, 200


def statuses(backlog: Backlog) -> Steps[list[ShareStatus]]:
    """List the shares that are set, hold anything, wait or have a past. Parents come first."""
    cluster = backlog.cluster
    tree, shares = cluster.share_tree, cluster.index(Shares)
    waiting: Ledger = {}
    counts: Counter[tuple[Payer, Shape]] = Counter()
    payers: set[Payer] = set()
    for pods in _in_parts(backlog.pending):
        unplaced = (pod for pod in pods if pod.uid not in cluster.allocations)
        counts.update((tree.payer(pod), pod.shape) for pod in unplaced)
        yield
    for number, ((payer, shape), count) in enumerate(counts.items(), 1):
        charge(waiting, payer.tenant, shape.requests, count)
        payers.add(payer)
        if not number % (_PODS_PER_STEP // 5):
            yield
    payers.update(shares.payers.values())
    users: dict[str, dict[str, list[Payer]]] = defaultdict(lambda: defaultdict(list))
    for payer in payers:
        users[payer.share.name][payer.tenant[-1]].append(payer)
    yield
    top = {payer.share.path[-1].name: payer.share.path[-1] for payer in payers}
    for account in cluster.index(PastUse).history:
        if tree.above(account) == CLUSTER and account not in tree.shares:
            top.setdefault(account, tree.uncovered(account.removeprefix("namespace:")))
    top |= {name: share for name, share in tree.shares.items() if share.parent is None}
    found, left = [], [top[name] for name in sorted(top, reverse=True)]
    while left:
        share = left.pop()
        found.append(_status(cluster, share, waiting, users.get(share.name, {})))
        left += sorted(share.children, key=lambda child: child.name, reverse=True)
        if not len(found) % _SHARES_PER_STEP:
            yield
    return found


def overruled(cluster: Cluster, pod: Pod) -> Iterator[str]:
    """Yield what the pod asks for and is not given: a share, or a priority above the maximum."""
    share = cluster.share_tree.share_of(pod)
    if (asked := pod.workload.share) and asked != share.name:
        yield f"its label {SHARE} is ignored: no share of that name covers its namespace"
    if (most := cluster.with_bounded_priority(pod).priority) < pod.priority:
        yield f"its priority counts as {most}, the maxPriority of {share.title(pod.namespace)}"


def _in_parts(pods: Mapping[str, Pod]) -> Iterator[list[Pod]]:
    rest = iter(list(pods.values()))
    while part := list(islice(rest, _PODS_PER_STEP)):
        yield part


def _status(
    cluster: Cluster, share: ShareNode, waiting: Ledger, users: Mapping[str, list[Payer]]
) -> ShareStatus:
    shares, past, guaranteed = cluster.index(Shares), cluster.index(PastUse), guarantees(cluster)
    name, capacity = share.name, shares.capacity()
    used, guarantee = _some(shares.used, name), guaranteed.scaled.get(name, {})
    # Resources that go along with a guarantee are not borrowed.
    limits = guaranteed.limits.get(name) or dict.fromkeys(used, 0)
    weight = past.weights.get(name, 1)
    return ShareStatus(
        name,
        share.parent.name if share.parent else None,
        share.weight,
        weight,
        guarantee,
        share.guarantee,
        share.caps,
        share.user_caps,
        used,
        borrowed={r: used[r] - most for r, most in limits.items() if used.get(r, 0) > most},
        waiting=_some(waiting, name),
        dominant=shares.part(used, NOTHING, capacity),
        weighted=shares.part(used, guarantee, capacity) / weight,
        past_use=past.history.get(name, AccountHistory()).used,
        users=tuple(
            UserStatus(
                payers[0].user,
                tuple(sorted({payer.namespace for payer in payers})),
                _some(shares.used, account),
                _some(waiting, account),
                past.history.get(account, AccountHistory()).used,
            )
            for account, payers in sorted(users.items())
        ),
    )


def _some(ledger: Ledger, account: str) -> Amounts:
    return {resource: amount for resource, amount in ledger.get(account, {}).items() if amount}
