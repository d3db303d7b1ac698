"""What the search for a pod's devices finds on each node, kept until the node's devices change."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from podyard.model.devices.claims import DeviceAllocation, Use
from podyard.model.devices.needs import Backed, ClaimNeed, DeviceNeeds
from podyard.model.devices.requests import ClaimSpec
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices.allocator import GAVE_UP, MOST_STEPS, Pick, Search
from podyard.scheduler.state.devices.amounts import as_stated
from podyard.scheduler.state.devices.holdings import Holdings
from podyard.scheduler.state.devices.inventory import Inventory
from podyard.scheduler.state.devices.usage import Usage
from podyard.scheduler.state.node_table import Mask, NodeTable

_STALE = -1
_MOST_KEPT = 256
# A claim that has been too hard on a few nodes gets only a short search on the rest.
_FULL_SEARCHES, _SHORT_SEARCH = 8, 100
_STEPS_PER_NODE = 10  # about what it costs to begin a search


class Problem(NamedTuple):
    """The claims that have to be allocated for a pod."""

    specs: tuple[ClaimSpec, ...]
    backed: tuple[Backed, ...]

    def served_on(self, node: Node) -> list[Backed]:
        """Return the extended resources that no device plug-in gives on the node."""
        return [each for each in self.backed if not node.reported(each.resource)]

    def specs_on(self, node: Node) -> tuple[ClaimSpec, ...]:
        """Return the claims on the node. One for extended resources comes last."""
        if not (self.backed and (served := self.served_on(node))):
            return self.specs
        return *self.specs, ClaimSpec(tuple((r,) for each in served for r in each.requests))


class Verdict(NamedTuple):
    """What the search has found on some nodes."""

    cause: str = ""  # empty if they have the devices
    rank: int = 0
    amounts: Amounts = ()  # that the devices count as
    served: tuple[str, ...] = ()  # the extended resources that they stand for


def split(
    cluster: Cluster, pod: Pod, needs: DeviceNeeds
) -> tuple[list[ClaimNeed], list[tuple[ClaimNeed, DeviceAllocation]]]:
    """Return the claims that need devices, and those that have them or have been granted them."""
    holdings, unallocated, allocated = cluster.index(Holdings), [], []
    for need in needs.claims:
        if need.shared and (allocation := holdings.allocation_of((pod.namespace, need.shared))):
            allocated.append((need, allocation))
        else:
            unallocated.append(need)
    return unallocated, allocated


def problem_of(cluster: Cluster, pod: Pod, needs: DeviceNeeds) -> Problem:
    """Return the claims that have to be allocated for the pod now."""
    return Problem(tuple(need.spec for need in split(cluster, pod, needs)[0]), needs.backed)


def search_on(
    cluster: Cluster, problem: Problem, node: Node, usage: Usage, steps: int = MOST_STEPS
) -> Search:
    """Return the search for the problem's devices on one node, ready to run."""
    inventory = cluster.store.index(Inventory)
    return Search(inventory, inventory.groups_for(node), problem.specs_on(node), usage, steps)


@contextmanager
def usage_on(cluster: Cluster, node: Node) -> Iterator[Usage]:
    """Yield the devices in use, with those that the pods nominated for the node will need."""
    holdings, kept = cluster.index(Holdings), list[Use]()
    try:
        for pod in holdings.nominated.get(node.name, {}).values():
            problem = problem_of(cluster, pod, pod.shape.devices or DeviceNeeds(()))
            search = search_on(cluster, problem, node, holdings.usage)
            picks = search.run()
            if isinstance(picks, str):  # its victims have the rest
                picks = [Pick(0, r, each) for r in search.matches for each in search.free(r)]
            uses = [pick.use for pick in picks]
            holdings.usage.add(uses)
            kept += uses
        yield holdings.usage
    finally:
        holdings.usage.add(kept, -1)


class Verdicts:
    """One problem's verdict on each node: as things are, or with every device free."""

    def __init__(self, cluster: Cluster, problem: Problem, all_free: bool) -> None:
        self._cluster, self._table, self._problem = cluster, cluster.table, problem
        self._inventory = cluster.store.index(Inventory)
        self._holdings = None if all_free else cluster.index(Holdings)
        self._codes = np.full(len(self._table), _STALE, dtype=np.intp)
        self._code_of: dict[Verdict, int] = {}
        self._log = self._holdings.touched if self._holdings else []
        self._read = len(self._log)
        self._remote = False  # some verdict rests on devices that are not one node's alone
        self._gave_up = 0

    def __iter__(self) -> Iterator[tuple[Verdict, Mask]]:
        """Yield each verdict with the nodes that have it."""
        self.refresh()
        for verdict, code in self._code_of.items():
            if (nodes := self._codes == code).any():
                yield verdict, nodes

    def refresh(self, work: float = np.inf) -> bool:
        """Search the nodes that have changed, until so many steps are taken. Return if all are."""
        self._catch_up()
        alike: dict[Hashable, Verdict] = {}
        for row in np.flatnonzero(self._codes == _STALE).tolist():
            if work <= 0:
                return False
            verdict, steps = self._judge(self._table.nodes[row], alike)
            self._codes[row] = self._code_of.setdefault(verdict, len(self._code_of))
            work -= steps
        return True

    def _catch_up(self) -> None:
        if self._holdings is None:
            return
        log, rows = self._holdings.touched, self._table.row_of
        touched = set(log[self._read :])
        if log is not self._log or (self._remote and "" in touched):
            self._codes[:] = _STALE
        else:
            self._codes[[rows[name] for name in touched if name in rows]] = _STALE
        self._log, self._read = log, len(log)

    def _judge(self, node: Node, alike: dict[Hashable, Verdict]) -> tuple[Verdict, int]:
        problem, holdings = self._problem, self._holdings
        if holdings and problem.backed and (lacking := self._plug_in_lacks(node)):
            return Verdict(f"Insufficient {lacking}"), 1
        served = tuple(each.resource for each in problem.served_on(node))
        specs, groups = problem.specs_on(node), self._inventory.groups_for(node)
        criteria = {request.criteria for spec in specs for request in spec.alternatives}
        of_use = [g for g in groups if any(any(self._inventory.matches(c, [g])) for c in criteria)]
        self._remote |= any(not group.node or group.has_peers for group in of_use)
        own = node.name if holdings and holdings.nominated.get(node.name) else ""
        key = own, served, all(g.complete and g.valid for g in groups), *of_use
        cost = _STEPS_PER_NODE + sum(len(g.devices) for g in groups if g.node) * len(criteria)
        if known := alike.get(key):
            return known, cost
        steps = MOST_STEPS if self._gave_up < _FULL_SEARCHES else _SHORT_SEARCH
        with usage_on(self._cluster, node) if holdings else nullcontext(Usage()) as usage:
            search = Search(self._inventory, groups, specs, usage, steps)
            picks = search.run()
        self._gave_up += picks == GAVE_UP
        if isinstance(picks, str):
            alike[key] = Verdict(picks)
        else:
            amounts = self._inventory.amounts(pick.use for pick in picks)
            alike[key] = Verdict("", search.rank, tuple(amounts.items()), served)
        return alike[key], cost + steps - search.steps_left

    def _plug_in_lacks(self, node: Node) -> str | None:
        """Return a resource of which a device plug-in has too little left, whatever DRA adds."""
        for backed in self._problem.backed:
            if reported := node.reported(backed.resource):
                occupants = self._cluster.occupants.get(node.name, {}).values()
                stated = (as_stated(pod.shape).requests for pod in occupants if pod.shape.devices)
                used = sum(dict(requests).get(backed.resource, 0) for requests in stated)
                if used + backed.amount > reported:
                    return backed.resource
        return None


class VerdictCache:
    """An index of the verdicts that have been asked for since a node or a slice last changed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._basis: tuple[NodeTable, int] | None = None
        self._kept: dict[tuple[Problem, bool], Verdicts] = {}

    def of(self, problem: Problem, all_free: bool = False) -> Verdicts:
        """Return the problem's verdicts, some of which may be yet to be worked out."""
        cluster, key = self._cluster, (problem, all_free)
        if self._basis != (basis := (cluster.table, cluster.store.index(Inventory).revision)):
            self._basis, self._kept = basis, {}
        found = self._kept.pop(key, None) or Verdicts(cluster, problem, all_free)
        if len(self._kept) >= _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        self._kept[key] = found
        return found


def requests_with(needs: DeviceNeeds, served: Sequence[str], devices: Counter[str]) -> Counter[str]:
    """Return a pod's requests once it has devices, some of them in place of extended resources."""
    return Counter({name: n for name, n in needs.stated if name not in served}) + devices
