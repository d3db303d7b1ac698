"""Gangs for the fault harness: it plays their job controller, and checks what they are promised."""

import itertools
import random
from collections import Counter, defaultdict

from tests.builders import pod_manifest
from tests.cluster.auditor import occupies_node
from tests.cluster.kube import pod_path
from tests.pure.yard import member_of

SETTINGS = {"gang": {"completeWithin": "5s"}}

_SIZE, _AT_ONCE = 4, 3
_STARTED = "podyard/gang-started"


def gang_of(pod):
    return pod["metadata"].get("labels", {}).get("podyard/gang")


def is_evicted(pod):
    """Not merely terminating, as one of our own deletions is if the API server dies half way."""
    told = any(c["type"] == "DisruptionTarget" for c in pod["status"].get("conditions", ()))
    return told and "deletionTimestamp" in pod["metadata"]


class GangChurn:
    """Each member asks for one CPU. Members are created one a step, so a quorum takes a while."""

    def __init__(self, kube, seed):
        self.broken_promises = []
        self.counts = Counter()
        self._kube, self._random = kube, random.Random(seed)
        self._numbers = itertools.count()
        self._created = Counter()  # by gang, and counted before the call, which may be cut short
        self._started = set()
        self._ended = set()

    def step(self, pods):
        gangs = self._observe(pods)
        for gang, members in gangs.items():
            if len(members) < _SIZE:
                self._add_member(gang)
            elif all(map(occupies_node, members)) and (luck := self._random.random()) < 0.2:
                if luck < 0.15:
                    self._end(gang, members)
                elif any(_STARTED in m["metadata"]["annotations"] for m in members[:-1]):
                    self.counts["lost a member"] += 1
                    self._kube.delete(pod_path(members[-1]["metadata"]["name"]))
        if len(gangs) < _AT_ONCE:
            self._add_member(f"gang-{next(self._numbers)}")

    def unsettled(self, pods, free_cpus):
        """The gangs that are partial and never started, or that wait although they would fit."""
        found = []
        for gang, members in self._observe(pods).items():
            running = sum(1 for member in members if occupies_node(member))
            fits = len(members) >= _SIZE and 0 < _SIZE - running <= free_cpus
            if fits or (running and gang not in self._started):
                found.append(gang)
        return found

    def _observe(self, pods):
        """The gangs that go on. One that was evicted is cleared away."""
        gangs = defaultdict(list)
        for pod in filter(gang_of, pods):
            gangs[gang_of(pod)].append(pod)
        for gang, members in list(gangs.items()):
            running = sum(1 for member in members if occupies_node(member))
            evicted = any(map(is_evicted, members))
            if running and self._created[gang] < _SIZE:
                self.broken_promises.append(f"{gang} was bound with no quorum")
            if evicted and gang in self._started:
                self.broken_promises.append(f"{gang} was evicted after it had started")
            if gang in self._ended or any("deletionTimestamp" in m["metadata"] for m in members):
                self.counts["evicted"] += evicted and gang not in self._ended
                self._end(gang, gangs.pop(gang))
            elif running >= _SIZE and gang not in self._started:
                self._started.add(gang)
                self.counts["started"] += 1
        return gangs

    def _add_member(self, gang):
        self._created[gang] += 1
        name, metadata = f"{gang}-{self._created[gang]}", member_of(gang, _SIZE)
        self._kube.create(pod_manifest(name, metadata=metadata, priorityClassName="urgent"))

    def _end(self, gang, members):
        self._ended.add(gang)
        for member in members:
            self._kube.delete(pod_path(member["metadata"]["name"]))
