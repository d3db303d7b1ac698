"""The work that some manifests ask for, read without a cluster, as `podyard check` needs it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec

from podyard.errors import BadInput
from podyard.manifests.admission import Admission, Refused, with_label_keys
from podyard.manifests.fields import Json
from podyard.manifests.files import Found
from podyard.manifests.manifest import WORKLOAD_KINDS, Manifest, manifests_of, passed_over
from podyard.manifests.operators.roles import MAX_GROUPS
from podyard.manifests.pods import check_spec, check_time_limit
from podyard.manifests.scene import Scene
from podyard.manifests.workloads import Workload, workloads_of
from podyard.model.pod import Pod, decode_pod
from podyard.settings.schema import Settings

_DEADLINE = "activeDeadlineSeconds"
_CLASSES = {"priorityClassName": "PriorityClass", "runtimeClassName": "RuntimeClass"}


@dataclass(frozen=True)
class PodSet:
    """Pods that are made from one template."""

    pod: Pod  # the first of them
    count: int  # how many are alive at once
    in_waves: bool = False  # the work still finishes if only some fit at once
    per_node: bool = False  # a DaemonSet


class WorkloadDemand(NamedTuple):
    title: str
    pod_sets: list[PodSet]


class Demand(NamedTuple):
    workloads: list[WorkloadDemand]
    objects: list[Any]  # what the files bring beside work and nodes, such as PodGroups and claims
    passed_over: list[str]  # the titles of objects that make pods and could not be read
    warnings: list[str]


def read_demand(found: Iterable[Found], namespace: str = "default") -> Demand:
    """Read each Pod and workload as if it were submitted afresh, unsuspended. Raises BadInput.

    A class that a pod names and the files do not hold is skipped, with a warning.
    """
    found = list(found)
    warnings: list[str] = []
    manifests = manifests_of(found, namespace, warnings)
    work = [m for m in manifests if m.kind in ("Pod", *WORKLOAD_KINDS)]
    others = [m for m in manifests if m.kind not in ("Pod", "Node", *WORKLOAD_KINDS)]
    reader = _Reader(others, warnings)
    owners = {(m.body["kind"], *m.key[1:]) for m in work}
    workloads = [reader.read(_afresh(m)) for m in work if owners.isdisjoint(m.owners)]
    given = {manifest.key for manifest in others}
    scene = Scene(others, {}, Settings(), warnings)
    # The scene makes up a bare Namespace for each one named, which must not hide the cluster's.
    objects = [v for key, v in scene.objects.items() if key[0] != "Namespace" or key in given]
    return Demand(workloads, objects, passed_over(found), list(dict.fromkeys(warnings)))


def _afresh(manifest: Manifest) -> Manifest:
    return replace(manifest, body=manifest.body | {"status": {}}, stored=False)


class _Reader:
    def __init__(self, others: list[Manifest], warnings: list[str]) -> None:
        self._admission = Admission(manifest.body for manifest in others)
        self._given = {manifest.key for manifest in others}
        self._warnings = warnings
        self._room = MAX_GROUPS

    def read(self, manifest: Manifest) -> WorkloadDemand:
        if manifest.kind == "Pod":
            check_spec(manifest, manifest.spec, ("spec",), self._warnings)
            pod = self._pod(manifest, manifest.metadata, manifest.spec)
            return WorkloadDemand(manifest.title, [PodSet(pod, 1)])
        workloads = workloads_of(manifest, self._warnings)
        self._room -= len(workloads)
        if self._room < 0:
            raise BadInput(f"the workloads have more than the limit of {MAX_GROUPS:,} templates")
        return WorkloadDemand(manifest.title, list(map(self._pod_set, workloads)))

    def _pod_set(self, workload: Workload) -> PodSet:
        spec = workload.pod_spec()
        check_spec(workload.manifest, spec, workload.steps, self._warnings)
        if limits := [part[_DEADLINE] for part in (spec, workload.spec) if part.get(_DEADLINE)]:
            spec[_DEADLINE] = min(limits)
        metadata = workload.pod_metadata(next(workload.numbers(), 0))
        pod = self._pod(workload.manifest, metadata, spec)
        in_waves = workload.is_job and workload.role is None
        return PodSet(pod, workload.wanted(), in_waves, workload.kind == "DaemonSet")

    def _pod(self, manifest: Manifest, metadata: Json, spec: Json) -> Pod:
        for field, kind in _CLASSES.items():
            if spec.get(field) and (kind, "", spec[field]) not in self._given:
                del spec[field]
                self._warnings.append(f"{field} was not evaluated")
        try:
            self._admission.admit(spec, metadata["namespace"])
            spec = with_label_keys(spec, metadata.get("labels", {}))
            pod = decode_pod(msgspec.json.encode({"metadata": metadata, "spec": spec}))
        except (Refused, ValueError) as error:
            raise manifest.error(error) from None
        check_time_limit(pod, self._warnings)
        return pod
