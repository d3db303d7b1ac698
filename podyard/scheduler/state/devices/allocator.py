"""Choose the devices for a pod's claims on one node, by a search that is bounded by work.

It finds a solution wherever kube-scheduler's would. It is quicker to find that there is none,
because it tries each set of devices in one order only, and only one of several that are alike.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from podyard.model.devices.claims import MAX_DEVICES, DeviceAllocation, Use
from podyard.model.devices.requests import ClaimSpec, Request
from podyard.model.selectors import NodeSelector, NodeSelectorTerm, Requirement
from podyard.scheduler.state.devices.inventory import Candidate, Group, Inventory, Matches, Offered
from podyard.scheduler.state.devices.usage import Usage

MOST_STEPS = 5000  # devices looked at, on one node
SELECTOR_FAILED = "node(s) had a device on which a selector failed"
GAVE_UP = "node(s) had too many combinations of devices to try"

_TAKEN = "node(s) had too few free devices for its claims"
_TOO_FEW = "node(s) had too few devices that suit its claims"
_UNMET = "node(s) had no set of devices that meets its claims' constraints"
_TAINTED = "node(s) had devices with a taint that its claims do not tolerate"
_UNSETTLED = "node(s) had a pool of devices that is incomplete or invalid"
_MOST_FOR_A_POD = 256  # devices; the search recurses for each


class Pick(NamedTuple):
    """One device that the search has chosen."""

    claim: int  # its position among the claims
    request: Request
    candidate: Candidate

    @property
    def use(self) -> Use:
        """Return it as a claim's allocation lists it."""
        (offered, share), request = self.candidate, self.request
        return Use(request.name, offered.id, share, request.criteria.admin_access)


class _GaveUp(Exception):
    """The search has used up its steps."""


class Search:
    """One search. `usage` is left as it was found."""

    def __init__(
        self,
        inventory: Inventory,
        groups: Sequence[Group],
        claims: Sequence[ClaimSpec],
        usage: Usage,
        steps: int = MOST_STEPS,
    ) -> None:
        self.steps_left = steps
        self.rank = 0  # how far down the lists of alternatives the solution is
        self.matches: dict[Request, Matches] = {
            each: inventory.matches(each.criteria, groups)
            for claim in claims
            for each in claim.alternatives
        }
        self._claims, self._usage = claims, usage
        self._requests = [(n, each) for n, claim in enumerate(claims) for each in claim.requests]
        self._settled = all(group.complete and group.valid for group in groups)
        self._any_admin = any(each.criteria.admin_access for each in self.matches)
        self._picks: list[Pick] = []
        self._likeness: dict[Offered, Hashable] = {}

    def run(self) -> list[Pick] | str:
        """Return the devices, or why the node cannot give them, in words that follow a count."""
        for _, alternatives in self._requests:
            if not any(map(self._has_enough, alternatives)):
                return self._why_lacking(alternatives)
        try:
            return list(self._picks) if self._serve(0) else self._why_not_together()
        except _GaveUp:
            return GAVE_UP
        finally:
            self._rewind(0)

    def free(self, request: Request) -> list[Candidate]:
        """Return the devices that the request could have if it were the only one."""
        candidates, admits = self.matches[request].candidates, self._usage.admits
        if request.criteria.admin_access:
            return list(candidates)
        return [each for each in candidates if admits(*each)]

    def _has_enough(self, request: Request) -> bool:
        free = self.free(request)
        return len(free) >= (request.count or 1) or any(each.share is not None for each in free)

    def _why_lacking(self, alternatives: Sequence[Request]) -> str:
        found = [self.matches[each] for each in alternatives]
        if error := next((each.error for each in found if each.error), ""):
            return f"{SELECTOR_FAILED} ({error})"
        if any(
            len(m.candidates) >= (r.count or 1) for r, m in zip(alternatives, found, strict=True)
        ):
            return _TAKEN
        if unsupported := next((each.unsupported for each in found if each.unsupported), ""):
            return f"node(s) had a device that podyard cannot read ({unsupported})"
        if any(each.tainted for each in found):
            return _TAINTED
        return _TOO_FEW if self._settled else _UNSETTLED

    def _why_not_together(self) -> str:
        if error := next((each.error for each in self.matches.values() if each.error), ""):
            return f"{SELECTOR_FAILED} ({error})"
        if any(len(self.free(r)) < len(m.candidates) for r, m in self.matches.items()):
            return _TAKEN
        for_all = [matches for request, matches in self.matches.items() if request.count is None]
        if for_all and not self._settled:
            return _UNSETTLED
        if any(each.tainted for each in for_all):
            return _TAINTED
        return _UNMET if any(claim.constraints for claim in self._claims) else _TOO_FEW

    def _serve(self, position: int) -> bool:
        """Choose for the requests from this one on, or return False with nothing more chosen."""
        if position == len(self._requests):
            return True
        claim, alternatives = self._requests[position]
        room = MAX_DEVICES - sum(pick.claim == claim for pick in self._picks)
        room = min(room, _MOST_FOR_A_POD - len(self._picks))
        for rank, request in enumerate(alternatives):
            self._spend(1)
            if request.count is None:
                served = self._take_all(position, request, room)
            else:
                served = request.count <= room and self._take(position, request, 0, request.count)
            if served:
                self.rank += rank
                return True
            if self.matches[request].error:  # that is not a false, so it opens no later alternative
                break
        return False

    def _take_all(self, position: int, request: Request, room: int) -> bool:
        matches, before = self.matches[request], len(self._picks)
        if not self._settled or any(matches[1:]):
            return False
        # As in Kubernetes, a shared device that is full is not one of "all".
        wanted = [c for c in matches.candidates if c.share is None or self._usage.admits(*c)]
        claim = self._requests[position][0]
        picks = (Pick(claim, request, each) for each in wanted)
        if 0 < len(wanted) <= room and all(map(self._add, picks)) and self._serve(position + 1):
            return True
        self._rewind(before)
        return False

    def _take(self, position: int, request: Request, start: int, count: int) -> bool:
        """Choose so many more devices for the request, among its candidates from `start` on."""
        if not count:
            return self._serve(position + 1)
        candidates, before = self.matches[request].candidates, len(self._picks)
        failed: set[Hashable] = set()
        for index in _indexes(candidates, start, count):
            candidate = candidates[index]
            if failed and self._alike(candidate) in failed:
                continue
            if self._add(Pick(self._requests[position][0], request, candidate)):
                if self._take(position, request, index + 1, count - 1):
                    return True
                self._rewind(before)
                failed.add(self._alike(candidate))
        return False

    def _add(self, pick: Pick) -> bool:
        """Choose the device if it is free and meets the constraints, and return whether it did."""
        (offered, share), admin = pick.candidate, pick.request.criteria.admin_access
        self._spend(1 + len(self._picks) // 8)
        if not (admin or self._usage.admits(offered, share)):
            return False
        if self._any_admin and not offered.device.allow_multiple_allocations:
            same = [other for other in self._picks if other.candidate.offered is offered]
            if any(not admin or other.claim == pick.claim for other in same):
                return False
        for constraint in self._claims[pick.claim].constraints:
            if pick.request.is_among(constraint.requests):
                name = constraint.match_attribute or constraint.distinct_attribute
                value = offered.attribute(name)
                equal = [
                    other.candidate.offered.attribute(name) == value
                    for other in self._picks
                    if other.claim == pick.claim and other.request.is_among(constraint.requests)
                ]
                if value is None or (not all(equal) if constraint.match_attribute else any(equal)):
                    return False
        self._picks.append(pick)
        if not admin:
            self._usage.count(offered.id, share, +1)
        return True

    def _rewind(self, length: int) -> None:
        while len(self._picks) > length:
            _, request, (offered, share) = self._picks.pop()
            if not request.criteria.admin_access:
                self._usage.count(offered.id, share, -1)

    def _spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise _GaveUp

    def _alike(self, candidate: Candidate) -> Hashable:
        """Return a value that is equal for devices that could take each other's places."""
        offered = candidate.offered
        if offered.counters or offered.device.allow_multiple_allocations or self._any_admin:
            return offered
        if not self._likeness:
            suits: dict[Offered, list[int]] = {}
            for number, matches in enumerate(self.matches.values()):
                for each, _ in matches.candidates:
                    suits.setdefault(each, []).append(number)
            constraints = [each for claim in self._claims for each in claim.constraints]
            names = {each.match_attribute or each.distinct_attribute for each in constraints}
            for each, numbers in suits.items():
                self._likeness[each] = tuple(numbers), *map(each.attribute, names)
        return self._likeness[offered]


def _indexes(candidates: Sequence[Candidate], start: int, count: int) -> Iterator[int]:
    """Yield the candidates to try next. A shared device may serve twice, but that is tried last."""
    any_shared = any(each.share is not None for each in candidates[start:]) if count > 1 else False
    yield from range(start, len(candidates) - (0 if any_shared else count - 1))
    if start and candidates[start - 1].share is not None:
        yield start - 1


def allocation_of(picks: Sequence[Pick], node: str) -> DeviceAllocation:
    """Return the allocation that gives one claim these devices, for a pod on the node."""
    uses, devices = tuple(pick.use for pick in picks), [pick.candidate.offered for pick in picks]
    if any(each.group.node or each.device.binds_to_node for each in devices):
        term = NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", (node,)),))
        return DeviceAllocation(uses, NodeSelector((term,)))
    selectors = filter(None, (each.group.selector for each in devices))
    terms = [term for each in selectors for term in each.node_selector_terms or ()]  # one each
    term = NodeSelectorTerm(
        tuple(dict.fromkeys(each for term in terms for each in term.match_expressions)),
        tuple(dict.fromkeys(each for term in terms for each in term.match_fields)),
    )
    return DeviceAllocation(uses, NodeSelector((term,)) if terms else None)
