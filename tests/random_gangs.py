"""Small random gangs, and a brute-force answer for each that shares no code with podyard."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass

from tests.builders import node, pod
from tests.pure.yard import HOST, affinity, member_of, scheduler_with, selecting, settle, spread


@dataclass(frozen=True)
class Member:
    role: str
    cpu: int
    memory: int
    disk: str | None = None
    apart: tuple[str, str] | None = None  # a role, and a topology key
    near: tuple[str, str] | None = None
    spreads: bool = False


class Case:
    """Nodes are cut to about what the members ask for, so that most cases are close."""

    def __init__(self, seed, with_roles=False):
        rng = random.Random(seed)
        roles = "abcd"[: rng.randint(2, 4)]
        keys = HOST, "zone"

        def sometimes(chance, value):
            return value if rng.random() < chance else None

        self.members = []
        for role in roles:
            member = Member(
                role,
                cpu=rng.randint(1, 6),
                memory=rng.randint(1, 6),
                disk=sometimes(0.2, rng.choice(["ssd", "hdd"])),
                apart=sometimes(0.2, (rng.choice(roles), rng.choice([HOST, *keys]))),
                near=sometimes(0.15, (rng.choice(roles), rng.choice(keys))),
                spreads=rng.random() < 0.12,
            )
            self.members += [member] * rng.randint(1, 3)
        self.members = rng.sample(self.members, min(len(self.members), 7))
        self.minimum = len(self.members) - (rng.random() < 0.25)
        self.role_minimums = {}
        if with_roles:  # and up to three members that may be left out
            self.minimum = max(len(self.members) - rng.randint(1, 3), 2)
            chosen = rng.sample(self.members, rng.randint(self.minimum - 1, self.minimum))
            self.role_minimums = Counter(member.role for member in chosen)
        self.topology = sometimes(0.15, "zone")
        count = rng.randint(2, 5)
        slack = rng.uniform(1.0, 1.6) * (1.7 if self.topology else 1) / count
        slack *= self.minimum / len(self.members) if with_roles else 1

        def share(resource):
            asked = sum(getattr(member, resource) for member in self.members)
            return max(round(asked * slack * rng.uniform(0.6, 1.4)), 1)

        self.nodes = [
            {HOST: f"n{i}", "zone": rng.choice("xy"), "disk": rng.choice(["ssd", "hdd"])}
            | {"cpu": share("cpu"), "memory": share("memory")}
            for i in range(count)
        ]

    def by_scheduler(self):
        """Return the scheduler's places, as (member, node) in the order placed."""
        nodes = [
            node(
                each[HOST],
                str(each["cpu"]),
                allocatable={"memory": f"{each['memory']}Gi"},
                labels={key: each[key] for key in each.keys() - {"cpu", "memory"}},
            )
            for each in self.nodes
        ]
        placed = settle(scheduler_with(nodes, self._objects()))
        return [(self.members[int(n)], self.nodes[int(at[1:])]) for n, at in placed.items()]

    def is_valid(self, places):
        return all(self._allows(places[:n], *place) for n, place in enumerate(places))

    def has_every_role(self, places):
        return not Counter(self.role_minimums) - Counter(member.role for member, _ in places)

    def is_possible(self):
        """Return whether any way exists, trying every member on every node.

        Members with affinity or spread come last, in every order. For the rest, order is no matter.
        """
        seen = set()

        def extend(places, left):
            state = tuple(sorted((member.role, at[HOST]) for member, at in places)), len(left)
            if state in seen or len(places) + len(left) < self.minimum:
                return False
            seen.add(state)
            if len(places) == self.minimum:
                return self.has_every_role(places)
            if not self._has_capacity(places, left):
                return False
            is_free = not (left[0].near or left[0].spreads)
            turns = [0] if is_free else {left.index(member) for member in left}
            return any(
                extend([*places, (left[n], at)], left[:n] + left[n + 1 :])
                for n, at in itertools.product(turns, self.nodes)
                if self._is_in_reach(places, at) and self._allows(places, left[n], at)
            ) or (is_free and extend(places, [member for member in left if member != left[0]]))

        return extend(
            [], sorted(self.members, key=lambda m: (bool(m.near or m.spreads), -m.cpu, m.role))
        )

    def _has_capacity(self, places, left):
        """Return whether the nodes in reach have, in all, what the smallest members would take."""
        nodes = [at for at in self.nodes if self._is_in_reach(places, at)]
        return all(
            sum(getattr(member, name) for member, _ in places)
            + sum(sorted(getattr(member, name) for member in left)[: self.minimum - len(places)])
            <= sum(at[name] for at in nodes)
            for name in ("cpu", "memory")
        )

    def _is_in_reach(self, places, at):
        return True

    def _allows(self, places, member, at):
        def beside(role, key):
            return any(other.role == role and there[key] == at[key] for other, there in places)

        here = [member, *(other for other, there in places if there is at)]
        if any(sum(getattr(m, name) for m in here) > at[name] for name in ("cpu", "memory")):
            return False
        if member.disk not in (None, at["disk"]) or (member.apart and beside(*member.apart)):
            return False
        for other, there in places:
            role, key = other.apart or (None, HOST)
            if role == member.role and there[key] == at[key]:
                return False
            if self.topology and there[self.topology] != at[self.topology]:
                return False
        peers = [there["zone"] for other, there in places if other.role == member.role]
        first_of_its_kind = member.near and member.near[0] == member.role and not peers
        if member.near and not (beside(*member.near) or first_of_its_kind):
            return False
        zones = {each["zone"] for each in self.nodes if member.disk in (None, each["disk"])}
        return not member.spreads or peers.count(at["zone"]) <= min(map(peers.count, zones))

    def _objects(self):
        return map(self._pod, range(len(self.members)))

    def _metadata(self, member):
        metadata = member_of("g", self.minimum, self.topology, role=member.role)
        if listed := ",".join(f"{role}={n}" for role, n in self.role_minimums.items()):
            metadata["labels"]["podyard/role"] = member.role
            metadata["annotations"]["podyard/min-role-members"] = listed
        return metadata

    def _pod(self, number):
        member = self.members[number]

        def terms(term):
            return [selecting({"role": term[0]}, term[1])] if term else []

        return pod(
            str(number),
            str(member.cpu),
            requests={"memory": f"{member.memory}Gi"},
            metadata=self._metadata(member),
            nodeSelector={"disk": member.disk} if member.disk else {},
            **affinity(terms(member.near), terms(member.apart)),
            **(spread({"role": member.role}, "zone") if member.spreads else {}),
        )


def compare(seeds, with_roles=False):
    """Return how many cases have an answer, and the seeds of those that were not placed."""
    possible, missed = 0, []
    for seed in seeds:
        case = Case(seed, with_roles)
        places = case.by_scheduler()
        assert case.is_valid(places), seed
        assert not places or len(places) >= case.minimum, seed
        assert not places or case.has_every_role(places[: case.minimum]), seed
        if places or case.is_possible():
            possible += 1
            missed += [] if places else [seed]
    return possible, missed
