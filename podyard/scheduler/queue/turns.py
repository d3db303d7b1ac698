"""Which tenant's turn it is: a tournament over the tree of shares, with users as its leaves.

Each account keeps a heap of those below it, so a change to one tenant costs one step a level.
"""

import heapq
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from podyard.scheduler.queue.ordering import Ordering, Standings
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.values.share_tree import CLUSTER, Tenant

# A unit's rank and then its key. A flat tuple takes half as long to compare as a nested one.
Entry = tuple[Any, ...]
Head = tuple[Entry, Unit]  # a tenant's first unit
_Winner = tuple[bool, Entry, Unit]  # with whether it stays within a guarantee, here or below
_Turn = tuple[Any, ...]  # it ends with the account's name

_SLACK = 16


class _Account:
    __slots__ = ("best", "children", "heap", "name", "stale", "tenant", "turn", "winner")

    def __init__(self, name: str, tenant: Tenant | None) -> None:
        self.name, self.tenant = name, tenant  # only a leaf has a tenant
        self.children: dict[str, _Account] = {}
        self.stale: dict[str, _Account] = {}  # the children whose turns may have changed
        self.heap: list[_Turn] = []  # the children's turns, and outdated ones
        self.turn: _Turn | None = None  # an only child needs none
        self.best: _Winner | None = None  # among its children
        self.winner: _Winner | None = None  # the same, with its own guarantee counted


class Turns:
    """Finds the unit that goes first among the first units of many tenants."""

    def __init__(self, head_of: Callable[[Tenant], Head | None]) -> None:
        """`head_of` returns None for a tenant that has nothing left, which then drops out."""
        self._head_of = head_of
        self._root = _Account(CLUSTER, None)

    def touch(self, tenant: Tenant, *, waits: bool = True) -> None:
        """Note that the tenant has another first unit or none, or that its use has changed."""
        account = self._root
        for name in tenant:
            child = account.children.get(name)
            if child is None:
                if not waits:
                    return
                if len(account.children) == 1:
                    account.stale.update(account.children)
                child = _Account(name, tenant if name == tenant[-1] else None)
                account.children[name] = child
            account.stale[name] = child
            account = child

    def first(self, standings: Standings) -> Unit | None:
        """Return the unit that goes first."""
        root = self._root
        if root.stale:
            root.best = self._play(root, standings)
        return root.best[2] if root.best else None

    def _play(self, account: _Account, standings: Standings) -> _Winner | None:
        children, heap = account.children, account.heap
        for name, child in account.stale.items():
            if child.tenant:
                head = self._head_of(child.tenant)
                winner = (False, *head) if head else None
            elif child.stale:
                winner = child.best = self._play(child, standings)
            else:
                winner = child.best
            if winner is None:
                children.pop(name, None)
                continue
            is_guaranteed, rank, unit = winner
            if not is_guaranteed and name in standings.limits and standings.covers(name, unit):
                is_guaranteed, winner = True, (True, rank, unit)
            child.winner = winner
            if len(children) > 1:
                # A user's own `nice` says nothing about the others, so ties go by age alone.
                turn = not is_guaranteed, rank[0], *standings.of(name), *rank[3:-1], name
                if heap and heap[0] is child.turn:
                    heapq.heapreplace(heap, turn)
                else:
                    heapq.heappush(heap, turn)
                child.turn = turn
        account.stale.clear()
        if len(children) <= 1:
            heap.clear()
            return next(iter(children.values())).winner if children else None
        if len(heap) > 2 * len(children) + _SLACK:
            heap[:] = sorted(child.turn for child in children.values() if child.turn)
        while (top := children.get(heap[0][-1])) is None or top.turn is not heap[0]:
            heapq.heappop(heap)
        return top.winner


def replay_turns(
    ordering: Ordering, waiting: Mapping[Tenant, list[Entry]], units: Mapping[str, Unit]
) -> Iterator[Unit]:
    """Yield the units as their turns would come. `waiting` is used up."""
    if len(waiting) <= 1:
        yield from (units[each[-1]] for entries in waiting.values() for each in sorted(entries))
        return
    tenant_of: dict[str, Tenant] = {}

    def head_of(tenant: Tenant) -> Head | None:
        if not (heap := waiting[tenant]):
            return None
        key = heap[0][-1]
        tenant_of[key] = tenant
        return heap[0], units[key]

    turns, standings = Turns(head_of), ordering.supposed()
    for tenant, heap in waiting.items():
        heapq.heapify(heap)
        turns.touch(tenant)
    while unit := turns.first(standings):
        yield unit
        tenant = tenant_of.pop(unit.key)
        heapq.heappop(waiting[tenant])
        standings.charge(tenant, unit)
        turns.touch(tenant)
