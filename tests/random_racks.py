"""Small random gangs with roles and levels, and a brute-force answer for each."""

import itertools
import random
from collections import Counter

from tests.pure.yard import HOST
from tests.racks import BLOCK, RACK, kai_constraint, kai_member, pod_group
from tests.random_gangs import Case

_LEVELS = (RACK, BLOCK, None)  # the narrowest first; None is the whole cluster


def _domain(at, level):
    return level and (at[BLOCK], at[level])


class RackCase(Case):
    """It prefers a rack, and may require a level, as may each role. Rack names repeat."""

    def __init__(self, seed):
        super().__init__(seed, with_roles=seed % 2)
        rng = random.Random(f"racks {seed}")
        self.topology, self.required = None, rng.choice([None, None, BLOCK, RACK])
        self.role_levels = {
            role: rng.choice([None, None, BLOCK, RACK])
            for role in sorted({member.role for member in self.members})
        }
        self._level, self._racks = self.required, None
        sizes = [{name: each[name] for name in ("cpu", "memory")} for each in self.nodes]
        self.nodes = [
            {HOST: f"n{n}", BLOCK: (block := rng.choice("xy")), RACK: rng.choice("12")}
            | {"zone": block, "disk": rng.choice(["ssd", "hdd"]), **rng.choice(sizes)}
            for n in range(rng.randint(4, 8))
        ]

    def tightest_level(self):
        """Return the position of the narrowest level at which it could be placed, or None."""
        try:
            for position, level in enumerate(_LEVELS[: _LEVELS.index(self.required) + 1]):
                self._level = level
                if self.is_possible():
                    return position
            return None
        finally:
            self._level = self.required

    def fits_in_fewer_racks(self, count, level):
        """Return whether it could be placed at that level in fewer racks than so many."""
        racks = sorted({_domain(at, RACK) for at in self.nodes})
        try:
            self._level = level
            return any(
                self.is_possible() for self._racks in itertools.combinations(racks, count - 1)
            )
        finally:
            self._level, self._racks = self.required, None

    def _is_in_reach(self, places, at):
        if self._racks is not None and _domain(at, RACK) not in self._racks:
            return False
        return not places or _domain(at, self._level) == _domain(places[0][1], self._level)

    def _allows(self, places, member, at):
        level = self.role_levels[member.role]
        peers = (there for other, there in places if other.role == member.role)
        if any(_domain(at, level) != _domain(there, level) for there in peers):
            return False
        return self._is_in_reach(places, at) and super()._allows(places, member, at)

    def _objects(self):
        roles = [
            {"name": role, "minMember": self.role_minimums.get(role, 0), **kai_constraint(level)}
            for role, level in self.role_levels.items()
        ]
        levels = kai_constraint(self.required, RACK)
        yield pod_group("kai", minMember=self.minimum, subGroups=roles, **levels)
        yield from super()._objects()

    def _metadata(self, member):
        return kai_member(member.role)


def compare(seeds):
    """Count the cases that have an answer, and those in which the scheduler's is worse."""
    counts = Counter()
    for seed in seeds:
        case = RackCase(seed)
        places = case.by_scheduler()
        assert case.is_valid(places), seed
        assert not places or len(places) >= case.minimum, seed
        places = places[: case.minimum]
        assert not places or case.has_every_role(places), seed
        if (tightest := case.tightest_level()) is None:
            continue
        counts["possible"] += 1
        spans = [len({_domain(at, level) for _, at in places}) for level in _LEVELS]
        if not places:
            counts["missed"] += 1
        elif spans.index(1) > tightest:
            counts["not at the tightest level"] += 1
        elif spans[0] > 1:
            counts["in several racks"] += 1
            counts["in more racks than needed"] += case.fits_in_fewer_racks(
                spans[0], _LEVELS[tightest]
            )
    return counts
