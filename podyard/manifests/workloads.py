"""Works out how many pods each workload's controller wants, and what it puts on them."""

import hashlib
import itertools
import sys
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from podyard.documents import Steps
from podyard.manifests.admission import NODE_LOST
from podyard.manifests.fields import Json, anything, dig
from podyard.manifests.manifest import Key, Manifest
from podyard.manifests.operators import OPERATORS
from podyard.manifests.operators.roles import Environment, Role
from podyard.manifests.outlines import REQUIRED
from podyard.model.dialects import own
from podyard.model.dialects.registry import KEYS
from podyard.model.job import Job, decode_job
from podyard.model.pod import Pod
from podyard.simulator.timeline import DEFAULT_RETRIES

_DAEMONS_TOLERATE = ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
_JOB_ENDS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")


class Workload:
    """The pods of one template: a built-in kind's, or one role of an operator's object.

    A CronJob stands for one run of its Job. Suspension is left to the caller.
    """

    def __init__(self, manifest: Manifest, role: Role | None = None) -> None:
        self.manifest, self.role = manifest, role
        self.kind, self.namespace, self.name = manifest.key
        self.uid: str = manifest.metadata["uid"]
        self.spec = manifest.spec
        self.steps: Steps = ("spec", "template", "spec")  # to the pods' spec
        self.gang = role.gang if role else None
        self._status: Json = manifest.body.get("status", {}) if self.kind == "Job" else {}
        if role:
            self.kind, self.spec, self.steps = role.controller or self.kind, role.spec, role.steps
            self.name, self.uid = self.name + role.suffix, self.uid + role.suffix
        elif self.kind == "CronJob":
            self.spec = self.spec.get("jobTemplate", {}).get("spec", {})
            self.steps = ("spec", "jobTemplate", *self.steps)
        self.template: Json = self.spec.get("template", {})
        self._digest = hashlib.sha256(repr(self.template).encode()).hexdigest()[:10]

    @property
    def is_job(self) -> bool:
        """Return whether its pods are made by a Job."""
        return self.kind in ("Job", "CronJob")

    def wanted(self, pods: Sequence[Pod] = ()) -> int:
        """Return how many pods it keeps alive at once, given those it has had.

        It is no DaemonSet.
        """
        if not self.is_job:
            done = self._succeeded(pods) if self.role else 0
            return max(int(self.spec.get("replicas", 1)) - done, 0)
        conditions = self._status.get("conditions", ())
        if any(c.get("type") in _JOB_ENDS and c.get("status") == "True" for c in conditions):
            return 0
        succeeded = self._succeeded(pods)
        parallelism = int(self.spec.get("parallelism", 1))
        if "completions" not in self.spec:  # a work queue, which ends with its first success
            return 0 if succeeded else parallelism
        return max(min(parallelism, int(self.spec["completions"]) - succeeded), 0)

    def further(self, pods: Sequence[Pod]) -> int:
        """Return how many more pods a Job makes after those, as they succeed."""
        left = int(self.spec.get("completions", 0)) - self._succeeded(pods)
        return max(left - wanted, 0) if (wanted := self.wanted(pods)) else 0

    def retries(self) -> int:
        """Return how many more of a Job's pods may fail before the Job does."""
        has_rules = "podFailurePolicy" in self.spec and not self.as_job().counts_evictions
        if has_rules or "backoffLimitPerIndex" in self.spec:
            return sys.maxsize  # it may not count failures at all
        return int(self.spec.get("backoffLimit", DEFAULT_RETRIES) - self._status.get("failed", 0))

    def as_job(self) -> Job:
        """Return it as a Job of the model. One that is to be run afresh has no start time yet."""
        given = self.manifest.metadata
        metadata = given | {"name": self.name, "uid": self.uid}
        if self.role:
            owner = {key: self.manifest.metadata[key] for key in ("name", "uid")}
            owner |= {"kind": self.manifest.body["kind"], "controller": True}
            metadata["ownerReferences"], given = [owner], self.role.metadata
        elif self.kind == "CronJob":
            given = dig(self.manifest.spec, "jobTemplate", "metadata") or {}
        metadata |= {key: given.get(key, {}) for key in ("labels", "annotations")}
        spec = self.spec | {"suspend": False}
        body = {"metadata": metadata, "spec": spec, "status": self._status}
        job = decode_job(msgspec.json.encode(body))
        return job if self.manifest.stored else replace(job, started=None, created=0.0)

    def _succeeded(self, pods: Sequence[Pod]) -> int:
        succeeded = int(self._status.get("succeeded", 0))
        if self.manifest.stored:  # else it is to be run afresh
            succeeded = max(succeeded, sum(pod.phase == "Succeeded" for pod in pods))
        return succeeded

    def numbers(self) -> Iterator[int]:
        """Return the numbers that its pods' names may end with."""
        if self.kind != "StatefulSet":
            return itertools.count()
        start = self.spec.get("ordinals", {}).get("start", 0)
        return iter(range(start, start + self.wanted()))

    def pod_spec(self) -> Json:
        """Return a copy of the spec that all its pods share, before admission."""
        spec: Json = anything(self.template.get("spec", {}))
        if self.kind == "DaemonSet":
            taints = [
                *_DAEMONS_TOLERATE,
                *(["network-unavailable"] if spec.get("hostNetwork") else []),
            ]
            effects = dict.fromkeys(NODE_LOST, "NoExecute")
            effects |= {f"node.kubernetes.io/{taint}": "NoSchedule" for taint in taints}
            spec.setdefault("tolerations", []).extend(
                {"key": key, "operator": "Exists", "effect": effect}
                for key, effect in effects.items()
            )
        return spec

    def pod_metadata(self, suffix: int | str) -> Json:
        """Return the metadata of the pod whose name ends with the suffix."""
        name, uid = f"{self.name}-{suffix}", self.uid
        kind = self.kind.partition(".")[0]
        owner = {"kind": kind, "name": self.name, "uid": uid, "controller": True}
        labels = self.role.selector | self.role.labels if self.role else {}
        if self.is_job:
            owner["kind"] = "Job"
            if not self.spec.get("manualSelector"):
                for prefix in ("", "batch.kubernetes.io/"):
                    labels |= {f"{prefix}job-name": self.name, f"{prefix}controller-uid": uid}
            if self.spec.get("completionMode") == "Indexed":
                labels["batch.kubernetes.io/job-completion-index"] = str(suffix)
        elif self.kind == "Deployment":
            owner |= {"kind": "ReplicaSet", "name": f"{self.name}-{self._digest}"}
            labels["pod-template-hash"] = self._digest
        elif self.kind == "StatefulSet":
            labels["controller-revision-hash"] = f"{self.name}-{self._digest}"
            labels["statefulset.kubernetes.io/pod-name"] = name
            labels["apps.kubernetes.io/pod-index"] = str(suffix)
        elif self.kind == "DaemonSet":
            labels["controller-revision-hash"] = self._digest
        if self.role and self.role.index_label:
            labels[self.role.index_label] = str(suffix)
        given = self.template.get("metadata", {})
        labels, annotations = given.get("labels", {}) | labels, given.get("annotations", {})
        if self.gang and KEYS.isdisjoint(labels | annotations):
            labels[own.GANG] = f"{self.manifest.body['kind'].lower()}-{self.gang.name}"
            annotations = annotations | {own.MIN_MEMBERS: str(self.gang.minimum)}
            if self.role and self.gang.role_minimums:
                labels[own.ROLE] = self.role.suffix.removeprefix("-")
                annotations[own.MIN_ROLE_MEMBERS] = self.gang.role_minimums
        return {
            "name": name,
            "namespace": self.namespace,
            "uid": f"Pod/{self.namespace}/{name}/of/{self.kind}",
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": [owner],
        }

    def join(self, sibling: Pod) -> None:
        """Give further pods this one's revision, so that selectors take them all alike."""
        for label in ("pod-template-hash", "controller-revision-hash"):
            if label in sibling.labels:
                self._digest = sibling.labels[label].rpartition("-")[2]

    def claims(self, pod_name: str) -> Iterator[tuple[str, Json]]:
        """Yield the name and the claim of each templated volume of a StatefulSet's pod."""
        for template in self.spec.get("volumeClaimTemplates", ()):
            given = template.get("metadata", {})
            volume = given.get("name", "")
            metadata = given | {"name": f"{volume}-{pod_name}", "namespace": self.namespace}
            yield volume, {"metadata": metadata, "spec": dict(template.get("spec", {}))}


def workloads_of(
    manifest: Manifest, environment: Environment, warnings: list[str]
) -> list[Workload]:
    """Return what an object of the WORKLOAD_KINDS runs. Raises BadInput."""
    if manifest.kind not in OPERATORS:
        return [Workload(manifest)]
    try:
        body = manifest.body | {"spec": manifest.spec}
        roles = list(OPERATORS[manifest.kind].roles(body, environment))
    except ValueError as error:
        raise manifest.error(error, "spec") from None
    if not roles:
        raise manifest.error("it describes no pods", "spec")
    warnings += {f"{manifest.title}: {role.caveat}": 0 for role in roles if role.caveat}
    return [Workload(manifest, role) for role in roles]


def is_suspended(manifest: Manifest) -> bool:
    """Return whether a workload is suspended, in whichever field its kind uses."""
    spec = manifest.spec
    if manifest.kind == "CronJob":
        return bool(spec.get("suspend") or dig(spec, "jobTemplate", "spec", "suspend"))
    return bool(spec.get("suspend") or dig(spec, "runPolicy", "suspend"))


def is_scheduled(manifest: Manifest) -> bool:
    """Return whether it starts its work by the clock."""
    return manifest.body["kind"] in ("CronJob", "ScheduledSparkApplication")


def has_ended(manifest: Manifest) -> bool:
    """Return whether an operator has said that its object needs no more pods."""
    operator = OPERATORS.get(manifest.kind)
    return bool(operator and manifest.stored and operator.has_ended(manifest.body))


def owners_of(pod: Pod) -> list[Key]:
    """Return the workloads that a pod counts for: its controller, and that one's Deployment."""
    if pod.controller is None:
        return []
    kind, name = pod.controller.kind, pod.controller.name
    keys = [(kind, pod.namespace, name)]
    if kind == "ReplicaSet" and "pod-template-hash" in pod.labels:
        keys.append(("Deployment", pod.namespace, name.rpartition("-")[0]))
    return keys


def pinned(spec: Json, node: str) -> Json:
    """Return a DaemonSet's pod spec for one node."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = spec.get("affinity", {})
    nodes = affinity.get("nodeAffinity", {}) | {REQUIRED: {"nodeSelectorTerms": [term]}}
    return spec | {"affinity": affinity | {"nodeAffinity": nodes}}


def node_of_daemon(pod: Pod) -> str:
    """Return the node that a DaemonSet's pod is on, or is meant for."""
    required = pod.shape.affinity.node_affinity.required
    terms = (required.node_selector_terms if required else None) or ()
    names = (name for term in terms for field in term.match_fields for name in field.values)
    return pod.node or next(names, "")
