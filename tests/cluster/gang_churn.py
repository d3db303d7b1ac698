"""Gangs for the fault harness: it plays their job controller, and checks what they are promised."""

import itertools
import json
import random
from collections import Counter, defaultdict

from tests.builders import pod_manifest
from tests.cluster.auditor import occupies_node
from tests.cluster.custom_kinds import definition
from tests.cluster.kube import pod_path
from tests.pure.yard import member_of
from tests.simulating import thing, workload

SETTINGS = {"gang": {"completeWithin": "5s"}}

_SIZE, _AT_ONCE = 4, 3
_STARTED = "podyard/gang-started"
_BLOCK, _RACK = "cloud.provider.com/topology-block", "cloud.provider.com/topology-rack"
_KINDS = ("rack", "own", "roles", "job", "near", "volcano", "kueue", "yunikorn", "kai")
_WITH_ROLES = ("roles", "volcano", "kai")  # they need a ps, which comes after one worker too many
_ROLES = {"ps": 1, "worker": _SIZE - 1}
_REQUIRED = {"rack": (_BLOCK, _RACK), "kai": (_BLOCK,)}  # the labels that their nodes agree in
_GROUPS = {
    "volcano": (
        "scheduling.volcano.sh/v1beta1",
        {"minMember": _SIZE, "minTaskMember": _ROLES, "minResources": {"cpu": _SIZE}}
        | {"networkTopology": {"mode": "soft", "highestTierAllowed": 1}},
    ),
    "kai": (
        "scheduling.run.ai/v2alpha2",
        {"subGroups": [{"name": name, "minMember": n} for name, n in _ROLES.items()]}
        | {"topologyConstraint": {"requiredTopologyLevel": _BLOCK}},
    ),
}
DEFINITIONS = [definition("PodGroup", api_version) for api_version, _ in _GROUPS.values()]


def gang_of(pod):
    return pod["metadata"].get("labels", {}).get("gang")


def labels_of(node):
    """Return where a node is: in one of two blocks, each with racks of the same two names."""
    number = int(node.rpartition("-")[2])
    return {_BLOCK: f"block-{number % 2}", _RACK: f"rack-{number // 2 % 2}"}


def _domain(gang, node):
    return tuple(labels_of(node)[key] for key in _REQUIRED.get(_kind(gang), ()))


def _domains(gang, members):
    """Return the required domains in which the gang has members that are not leaving."""
    staying = (m for m in members if occupies_node(m) and "deletionTimestamp" not in m["metadata"])
    return {_domain(gang, member["spec"]["nodeName"]) for member in staying}


def _kind(gang):
    return gang.partition("-")[0]


def _size(gang):
    return _SIZE + (_kind(gang) in _WITH_ROLES)


def _lacking(gang, members):
    """Return how many more members must run for the gang to be whole."""
    roles = [each["metadata"]["labels"]["role"] for each in members if occupies_node(each)]
    return max(_SIZE - len(roles), int(_kind(gang) in _WITH_ROLES and "ps" not in roles))


def _marks(gang, role):
    """Return the labels and annotations by which a pod joins the gang, in its dialect."""
    own = member_of(gang, _SIZE)
    by_role = ",".join(f"{name}={count}" for name, count in _ROLES.items())
    tasks = json.dumps([{"name": role, "minMember": _SIZE, "minResource": {"cpu": 1}}])
    return {
        "own": (own["labels"], own["annotations"]),
        "roles": (
            own["labels"] | {"podyard/role": role},
            own["annotations"] | {"podyard/min-role-members": by_role},
        ),
        "rack": (own["labels"], own["annotations"] | {"podyard/same-topology": _RACK}),
        "near": (own["labels"], own["annotations"] | {"podyard/prefer-topology": _RACK}),
        "job": ({}, {}),
        "volcano": ({"volcano.sh/task-spec": role}, {"scheduling.k8s.io/group-name": gang}),
        "kueue": (
            {"kueue.x-k8s.io/pod-group-name": gang},
            {"kueue.x-k8s.io/pod-group-total-count": str(_SIZE)},
        ),
        "yunikorn": (
            {"applicationId": gang},
            {"yunikorn.apache.org/task-group-name": role, "yunikorn.apache.org/task-groups": tasks},
        ),
        "kai": ({"kai.scheduler/subgroup-name": role}, {"pod-group-name": gang}),
    }[_kind(gang)]


def is_evicted(pod):
    """Not merely terminating, as one of our own deletions is if the API server dies half way."""
    told = any(c["type"] == "DisruptionTarget" for c in pod["status"].get("conditions", ()))
    return told and "deletionTimestamp" in pod["metadata"]


class GangChurn:
    """Each member asks for one CPU. Members are created one a step, so a quorum takes a while.

    The gangs take the dialects in turn.
    """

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
            if len(members) < _size(gang):
                self._add_member(gang, members)
            elif all(map(occupies_node, members)) and (luck := self._random.random()) < 0.2:
                if luck < 0.15:
                    self._end(gang, members)
                elif any(_STARTED in m["metadata"].get("annotations", ()) for m in members[:-1]):
                    self.counts["lost a member"] += 1
                    self._kube.delete(pod_path(members[-1]["metadata"]["name"]))
        if len(gangs) < _AT_ONCE:
            number = next(self._numbers)
            self._add_member(f"{_KINDS[number % len(_KINDS)]}-{number}", [])

    def unsettled(self, pods, free_cpus):
        """The gangs that are partial and never started, or that wait although they would fit."""
        found = []
        for gang, members in self._observe(pods).items():
            running = sum(1 for member in members if occupies_node(member))
            free = Counter()
            for node, cpus in free_cpus.items():
                free[_domain(gang, node)] += cpus
            most = max(free[each] for each in _domains(gang, members) or free)
            fits = len(members) >= _size(gang) and 0 < _lacking(gang, members) <= most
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
            if running and self._created[gang] < _size(gang):
                self.broken_promises.append(f"{gang} was bound with no quorum")
            if len(_domains(gang, members)) > 1:
                self.broken_promises.append(f"{gang} ran outside the domain that it requires")
            if evicted and gang in self._started:
                self.broken_promises.append(f"{gang} was evicted after it had started")
            if gang in self._ended or any("deletionTimestamp" in m["metadata"] for m in members):
                self.counts["evicted"] += evicted and gang not in self._ended
                self._end(gang, gangs.pop(gang))
            elif not _lacking(gang, members) and gang not in self._started:
                self._started.add(gang)
                self.counts.update(["started", f"started as {_kind(gang)}"])
        return gangs

    def _add_member(self, gang, members):
        workers = sum(each["metadata"]["labels"]["role"] == "worker" for each in members)
        role = "worker" if workers < _SIZE else "ps"
        labels, annotations = _marks(gang, role)
        metadata = {"labels": labels | {"gang": gang, "role": role}, "annotations": annotations}
        if (described := self._described(gang)) and described["kind"] == "Job":
            owner = {key: described[key] for key in ("apiVersion", "kind")}
            owner |= {"name": gang, "uid": described["metadata"]["uid"], "controller": True}
            metadata["ownerReferences"] = [owner]
        self._created[gang] += 1
        name = f"{gang}-{self._created[gang]}"
        self._kube.create(pod_manifest(name, metadata=metadata, priorityClassName="urgent"))

    def _described(self, gang):
        """Return the gang's Job or PodGroup, if it has one, which is created if it is not there."""
        metadata = {"name": gang, "namespace": "default"}
        if _kind(gang) == "job":
            made = workload("Job", gang, parallelism=_SIZE)
            made["metadata"] = metadata | {"annotations": {"podyard/gang": "true"}}
        elif _kind(gang) in _GROUPS:
            api_version, spec = _GROUPS[_kind(gang)]
            made = thing("PodGroup", gang, metadata, spec=spec, apiVersion=api_version)
        else:
            return None
        return self._kube.get(made) or self._kube.create(made)

    def _end(self, gang, members):
        self._ended.add(gang)
        for member in members:
            self._kube.delete(pod_path(member["metadata"]["name"]))
