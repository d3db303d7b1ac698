"""Turns the manifests of a check into its question, with the reader that `simulate` uses.

Each workload is judged as if it were submitted afresh, for podyard to place.
"""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from podyard.daemon.http.rights import outside
from podyard.errors import BadInput
from podyard.kube.list_cache import ListCache
from podyard.manifests import evictions
from podyard.manifests.applied import AppliedManifests, Live
from podyard.manifests.fields import Json, objects_in
from podyard.manifests.files import Origin
from podyard.manifests.manifest import (
    ADMISSION_KINDS,
    KINDS,
    STORAGE_CLASSES,
    Manifest,
    Policy,
    manifests_of,
    passed_over,
    runtime_kinds_for,
)
from podyard.manifests.pods import without_ephemeral_volumes
from podyard.manifests.workloads import owners_of
from podyard.model.constraints import NodeAffinity, Toleration
from podyard.model.inheritance import with_job
from podyard.model.job import Job
from podyard.model.kinds import NAMESPACES, NODES, Kind
from podyard.model.namespace import Namespace
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.model.selectors import NodeSelector, NodeSelectorTerm, Requirement
from podyard.model.storage_drivers import StorageClass
from podyard.scheduler.values.journal import STORED
from podyard.scheduler.values.question import Batch, Question
from podyard.settings.schema import Settings
from podyard.text import some

# Pods that differ, as a StatefulSet's do, are made one by one from a copy of their manifest.
_MAX_PODS_MADE, _MAX_BYTES_COPIED = 10_000, 8 * 2**20
_MAX_WARNINGS = 20
_HISTORY = ("uid", "resourceVersion", "creationTimestamp", "deletionTimestamp")
_CLASS_FIELDS = {"priorityClassName": "PriorityClass", "runtimeClassName": "RuntimeClass"}
_ADMISSION_KIND = {kind.name: kind for kind in ADMISSION_KINDS}
_NAME_OF = {kind: name for name, kind in STORED.items()}


class ClusterFacts(NamedTuple):
    """Holds what reading manifests needs of the cluster, as values that any thread may use."""

    settings: Settings
    nodes: Sequence[Node]
    storage_classes: Sequence[StorageClass]
    namespaces: Sequence[Namespace]
    # What has been listed from the API server, with None for a kind that we may not list.
    policies: Mapping[Kind[Policy], Sequence[Policy] | None] = MappingProxyType({})
    preempts: bool = False
    may_see: Callable[[str], bool] = lambda _: True  # the namespaces that the caller may ask about

    def require(self, namespace: str) -> None:
        """Raise Refused unless the caller may ask about the namespace."""
        if not self.may_see(namespace):
            raise outside(namespace)

    async def with_policies(self, lists: ListCache, request: Json) -> "ClusterFacts":
        """Return a copy with the policies that a request's manifests need. Raises ApiError."""
        kinds = (
            *ADMISSION_KINDS,
            *runtime_kinds_for(request.get("manifests") or [request.get("pod", {})]),
        )
        return self._replace(policies={kind: await lists.get(kind) for kind in kinds})


def question_about(
    bodies: Sequence[Json], namespace: str, count: int | None, cluster_facts: ClusterFacts
) -> Question:
    """Return the question that the manifests ask. Raises BadInput."""
    warnings: list[str] = []
    manifests = _manifests(bodies, namespace, warnings)
    for _, within, _ in (manifest.key for manifest in manifests):
        if within:
            cluster_facts.require(within)
    largest = max((len(msgspec.json.encode(body)) for body in bodies), default=1)
    most = len(manifests) + min(_MAX_PODS_MADE, _MAX_BYTES_COPIED // largest)
    live = _live(manifests, cluster_facts, warnings)
    applied = AppliedManifests(
        manifests, live, cluster_facts.settings, warnings, fold=True, most=most
    )
    pods = [item for item in applied.objects.values() if isinstance(item, Pod)]
    if not pods:
        raise BadInput("there is no pod to place, nor any workload that would make one")
    if cluster_facts.preempts:
        warnings += (each for found in manifests for each in evictions.warnings_about(found))
    several = len(set(map(_title, pods))) > 1
    batches = []
    for pod in sorted(pods, key=lambda pod: pod.version):
        cluster_facts.require(pod.namespace)  # an operator's template may name its own
        if pod.uid in applied.invalid:
            raise BadInput(f"{_title(pod)}: {applied.refused[pod.uid]}")
        in_waves = pod.lifetime.ends or (pod.controller and pod.controller.kind == "Job")
        together = applied.at_once.get(pod.uid, not in_waves)
        copies, title = applied.copies.get(pod.uid, 1), _title(pod) if several else ""
        refusal = applied.refused.get(pod.uid, "")
        batches.append(
            Batch(_unplaced(pod, cluster_facts.settings), copies, together, title, refusal)
        )
    if count:
        if several:
            raise BadInput("count can be given only with one Pod or workload")
        pod = _for_copying(batches[0].pod, warnings)
        for job in (each for each in applied.objects.values() if isinstance(each, Job)):
            pod = with_job(pod, replace(job, parallelism=count, completions=count))  # its gang too
        batches = [replace(batches[0], pod=pod, copies=count, together=True)]
    stored = [(_NAME_OF[type(i)], i) for i in applied.objects.values() if type(i) in _NAME_OF]
    return Question(tuple(batches), tuple(stored), tuple(dict.fromkeys(warnings))[:_MAX_WARNINGS])


def _manifests(bodies: Sequence[Json], namespace: str, warnings: list[str]) -> list[Manifest]:
    found = []
    for number, body in enumerate(bodies):
        origin = Origin("the manifest" if len(bodies) == 1 else f"manifest [{number}]")
        if not isinstance(kind := body.get("kind"), str) or not kind:
            raise origin.error("it has no kind")
        if kind == "Node":
            warnings.append("Nodes are left out; `podyard simulate --from-cluster` adds them")
        else:
            found.append((body if kind in KINDS and kind != "Pod" else _afresh(body), origin))
    if unread := passed_over(found):
        raise BadInput(f"cannot tell which pods these would make: {some(unread)}")
    return manifests_of(found, namespace, warnings)


def _afresh(body: Json) -> Json:
    """Return a Pod or a workload without what a cluster has recorded of an earlier run."""
    metadata, spec = body.get("metadata"), body.get("spec")
    if not (isinstance(metadata, dict) and isinstance(spec, dict)):
        return body
    past = ("suspend", "nodeName") if "resourceVersion" in metadata else ("suspend",)
    return _without(body, "status") | {
        "metadata": _without(metadata, *_HISTORY),
        "spec": _without(spec, *past),
    }


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _live(manifests: Sequence[Manifest], cluster_facts: ClusterFacts, warnings: list[str]) -> Live:
    """Return the objects that admission consults. A class that we cannot read has no effect."""
    live: dict[Kind[Any], list[Any]] = {
        kind: list(found) for kind, found in cluster_facts.policies.items() if found is not None
    }
    if denied := [kind.plural for kind in cluster_facts.policies if kind not in live]:
        warnings.append(
            f"podyard may not list {', '.join(denied)}, so the cluster's were not applied;"
            " config/rbac.yaml grants that"
        )
    bodies = [manifest.body for manifest in manifests]
    bodies += [each.body for kind in runtime_kinds_for(bodies) for each in live.get(kind, ())]
    parts = list(objects_in(bodies))
    given = {manifest.key for manifest in manifests}
    for field, kind in _CLASS_FIELDS.items():
        if _ADMISSION_KIND[kind] in live:
            continue
        blanks = live[_ADMISSION_KIND[kind]] = []
        for name in sorted({part[field] for part in parts if isinstance(part.get(field), str)}):
            built_in = kind == "PriorityClass" and name.startswith("system-")
            if name and not built_in and (kind, "", name) not in given:
                warnings.append(f"{field} {name[:80]} was not evaluated; give its {kind} too")
                blanks.append(Policy("", 0, {"kind": kind, "metadata": {"name": name}}))
    named = {manifest.key[1] for manifest in manifests}
    live[NAMESPACES] = [each for each in cluster_facts.namespaces if each.name in named]
    live[STORAGE_CLASSES] = [
        Policy("", 0, _as_manifest(each)) for each in cluster_facts.storage_classes
    ]
    if any(part.get("kind") == "DaemonSet" or "nodeName" in part for part in parts):
        live[NODES] = list(cluster_facts.nodes)
    return live


def _as_manifest(known: StorageClass) -> Json:
    default = {"storageclass.kubernetes.io/is-default-class": "true"} if known.is_default else {}
    return {
        "kind": "StorageClass",
        "metadata": {"name": known.name, "annotations": default},
        "provisioner": known.provisioner,
        "volumeBindingMode": "WaitForFirstConsumer" if known.waits_for_consumer else "Immediate",
    }


def _title(pod: Pod) -> str:
    kind, _, name = (owners_of(pod) or [("Pod", "", pod.name)])[-1]
    return f"{kind} {name}"


def _unplaced(pod: Pod, settings: Settings) -> Pod:
    """Return a pod that names its node as one that may use no other, by the kubelet's rules."""
    if not pod.node:
        return pod
    term = NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", (pod.node,)),))
    shape = replace(
        pod.shape,
        affinity=replace(pod.shape.affinity, node_affinity=NodeAffinity(NodeSelector((term,)))),
        tolerations=(*pod.shape.tolerations, Toleration(operator="Exists", effect="NoSchedule")),
    )
    return replace(pod, node="", shape=shape, scheduler=settings.scheduler_name)


def _for_copying(pod: Pod, warnings: list[str]) -> Pod:
    for volume in pod.shape.volumes:
        if volume.ephemeral:
            warnings.append(f"the ephemeral volume {volume.name[:80]} is not evaluated with count")
    return without_ephemeral_volumes(pod)
