"""Builds the objects that a cluster would hold once some manifests were applied."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from podyard.manifests import completion, kubelet, opt_in, replicas
from podyard.manifests.admission import Admission, AdmissionError, apply_defaults, with_label_keys
from podyard.manifests.fields import Json
from podyard.manifests.manifest import (
    KINDS,
    POLICY_KINDS,
    RUNTIME_KINDS,
    WORKLOAD_KINDS,
    Key,
    Manifest,
    Policy,
)
from podyard.manifests.operators import OPERATORS
from podyard.manifests.operators.roles import Environment
from podyard.manifests.pods import check_spec, check_time_limit
from podyard.manifests.workloads import (
    Workload,
    has_ended,
    is_scheduled,
    is_suspended,
    owners_of,
    pinned,
    workloads_of,
)
from podyard.model.devices.needs import imagined
from podyard.model.gang import PodGroup
from podyard.model.inheritance import with_job
from podyard.model.kinds import PRIORITY_CLASSES, Kind
from podyard.model.node import Node
from podyard.model.pod import Pod, decode_pod
from podyard.settings.schema import Settings
from podyard.text import some

MAX_NEW_PODS = 150_000  # the most that Kubernetes supports in one cluster

Live = Mapping[Kind[Any], Sequence[Any]]

_NAMES = {kind: name for name, kind in KINDS.items()}
_CLAIM, _VOLUME = "PersistentVolumeClaim", "PersistentVolume"
_KEEP_STATUS = _CLAIM, _VOLUME, "ResourceClaim"
# Other kinds go first. Workloads count the nodes and pods that there are, and take names that
# StatefulSets have left. Budgets count all the pods.
_APPLY_ORDER = dict.fromkeys(WORKLOAD_KINDS, 3) | {
    "Pod": 1,
    "StatefulSet": 2,
    "PodDisruptionBudget": 4,
}


class AppliedManifests:
    """The objects that exist once manifests are applied to a cluster, before any is scheduled.

    `live` holds the cluster's objects by kind. With `fold`, one pod stands for all of a workload's
    that are alike. At most `most` pods are made.
    """

    def __init__(
        self,
        manifests: Sequence[Manifest],
        live: Live,
        settings: Settings,
        warnings: list[str],
        *,
        fold: bool = False,
        most: int = MAX_NEW_PODS,
    ) -> None:
        self.objects: dict[Key, Any] = {}  # values of the PLACEMENT_KINDS
        self.refused: dict[str, str] = {}  # why a pod would be turned away, by UID
        self.invalid: set[str] = set()  # those that the API server refuses, and not a kubelet
        self.further: dict[str, int] = {}  # the pods that each Job, by UID, would make later
        self.retries: dict[str, int] = {}  # how many failed pods each Job would replace
        self.copies: dict[str, int] = {}  # how many pods each folded one, by UID, stands for
        self.at_once: dict[str, bool] = {}  # by UID: whether an operator's work needs it to start
        self._settings = settings
        self._warnings = warnings
        self.now = time.time()
        self._undated: set[Key] = set()
        self._fold, self._most, self._pods_left = fold, most, most
        self._given = {manifest.key for manifest in manifests}
        self._parents = {key for m in manifests if m.kind != "Pod" for key in m.owners}
        self._owned: dict[Key, list[Pod]] = defaultdict(list)
        self._labelled = replicas.PodsByLabels()
        self._assigned: list[Pod] = []  # new pods that name their own node

        policies: dict[Key, Json] = {}
        for kind, items in live.items():
            for item in items:
                if isinstance(item, Policy):
                    who = item.body["metadata"]
                    policies[kind.name, who.get("namespace", ""), who["name"]] = item.body
                else:
                    self._put(_NAMES.get(kind, kind.name), item)
                if isinstance(item, Pod):
                    self._labelled.add(item)
        new = (m for m in manifests if not (m.stored or m.key in self.objects))
        completion.label_nodes([m.body for m in new if m.kind == "Node"])
        consulted = {kind.name for kind in (*POLICY_KINDS, *RUNTIME_KINDS)}
        policies |= {m.key: m.body for m in manifests if m.kind in consulted}
        self._admission = Admission(policies.values())
        self._storage = completion.Provisioner(policies.values())
        self._environment = Environment(settings.scheduler_name, policies)

        # Versions order new pods in the scheduling queue: daemons first, as a node gets them before
        # any other pod, and then the rest in the order given.
        newest = max((item.version for item in self.objects.values()), default=0)
        in_order = enumerate(sorted(manifests, key=lambda m: m.kind != "DaemonSet"), 1)
        for position, manifest in sorted(
            in_order, key=lambda entry: _APPLY_ORDER.get(entry[1].kind, 0)
        ):
            self._version = newest + position * MAX_NEW_PODS
            try:
                self._apply(manifest)
            except ValueError as error:
                raise manifest.error(str(error).replace("`$.", "`")) from None
        self._admit_to_nodes()
        self._pass_on_marks()
        self._complete_gangs(policies)
        for name in {namespace for _, namespace, _ in self.objects if namespace}:
            if ("Namespace", "", name) not in self.objects:
                self._add_namespace({"metadata": {"name": name}})

    def from_its_origin(self, live: bool) -> float:
        """Return the time at which a timeline begins, and give it to the pods that have no date."""
        pods = [pod for pod in self._of_kind("Pod") if not pod.finished]
        dates = [pod.created for pod in pods if pod.needs_node and _key(pod) not in self._undated]
        starts = [pod.started for pod in pods if pod.started]
        origin = max([min(dates), *starts]) if dates and not live else float(int(self.now))
        for key in self._undated & self.objects.keys():
            self.objects[key] = replace(self.objects[key], created=origin)
        return origin

    def _of_kind(self, kind: str) -> Iterator[Any]:
        return (item for key, item in self.objects.items() if key[0] == kind)

    def _apply(self, manifest: Manifest) -> None:
        kind, body = manifest.kind, manifest.body
        if kind in WORKLOAD_KINDS:
            self._add_workloads(manifest)
        elif kind == "Pod":
            self._add_given_pod(manifest)
        elif kind == "Node":
            self._add_node(manifest)
        elif kind == "Namespace":
            self._add_namespace(body)
        elif kind in _KEEP_STATUS and manifest.key in self.objects and not manifest.stored:
            pass  # applying it again would not undo its binding
        else:
            if kind == _CLAIM and not manifest.stored:
                self._storage.complete_claim(body)
            elif kind == "PodDisruptionBudget":
                completion.complete_budget(body, self._of_kind("Pod"))
            self._add(kind, body)

    def _add_namespace(self, body: Json) -> None:
        completion.complete_namespace(body)
        self._add("Namespace", body)

    def _add_node(self, manifest: Manifest) -> None:
        known: Node | None = None if manifest.stored else self.objects.get(manifest.key)
        allocatable = completion.complete_node(manifest.body, known)
        if not allocatable:
            self._warnings.append("a Node with no status.allocatable or capacity can take no pod")
        elif "pods" not in allocatable:
            allocatable["pods"] = completion.KUBELET_PODS
            self._warnings.append(
                f"a Node that gives no `pods` is taken to hold {allocatable['pods']}"
            )
        self._add("Node", manifest.body)

    def _add_given_pod(self, manifest: Manifest) -> None:
        if manifest.stored:
            apply_defaults(manifest.spec)
            self._add_pod(manifest.body, None, new=False)
        else:
            check_spec(manifest, manifest.spec, ("spec",), self._warnings)
            refusal = self._admit(manifest.spec, manifest.metadata["namespace"])
            spec = with_label_keys(manifest.spec, manifest.metadata.get("labels", {}))
            new = manifest.body.get("status", {}).get("phase", "Pending") == "Pending"
            self._add_pod(manifest.body | {"spec": spec}, refusal, new)
        self._labelled.add(self.objects[manifest.key])

    def _add_workloads(self, manifest: Manifest) -> None:
        if not self._makes_pods(manifest):
            return
        found = workloads_of(manifest, self._environment, self._warnings)
        workloads = [(workload, self._pods_of(workload)) for workload in found]
        # The pods that a cluster has are in the operator's own PodGroup, so they would not count.
        begun = {w.gang for w, owned in workloads if any(not pod.finished for pod in owned)}
        for workload, owned in workloads:
            if workload.gang in begun:
                workload.gang = None
            self._add_workload(workload, owned)

    def _makes_pods(self, manifest: Manifest) -> bool:
        if any(key[0] == "Deployment" and key in self._given for key in manifest.owners):
            return False  # a ReplicaSet whose Deployment speaks for it
        if not manifest.stored:
            if is_suspended(manifest):
                self._warnings.append(f"{manifest.title} is suspended, and is taken as resumed")
            return True
        if is_suspended(manifest) or is_scheduled(manifest):
            state = "is suspended" if is_suspended(manifest) else "runs on its schedule"
            self._warnings.append(f"{manifest.title} {state} in its cluster, so it starts no pods")
            return False
        is_parent = (manifest.body["kind"], *manifest.key[1:]) in self._parents
        # The Jobs, StatefulSets and RayClusters that an operator has made speak for its object.
        return not (has_ended(manifest) or (manifest.kind in OPERATORS and is_parent))

    def _pods_of(self, workload: Workload) -> list[Pod]:
        if workload.role:
            pods = self._labelled.find(workload.namespace, workload.role.selector)
            if workload.kind == "StatefulSet":  # a leader and its workers differ in no fixed label
                pods = [pod for pod in pods if pod.name.rpartition("-")[0] == workload.name]
        else:
            pods = self._owned[workload.manifest.key]
        return [pod for pod in pods if self.objects.get(_key(pod)) is pod]

    def _add_workload(self, workload: Workload, owned: list[Pod]) -> None:
        manifest, namespace = workload.manifest, workload.namespace
        spec = workload.pod_spec()
        check_spec(manifest, spec, workload.steps, self._warnings)
        refusal = self._admit(spec, namespace, workload.kind)
        model = decode_pod(msgspec.json.encode({"spec": spec}))
        nodes = None
        if workload.kind == "DaemonSet":
            nodes = replicas.nodes_for(model, self._of_kind("Node"))
        plan = replicas.plan(workload, model, owned, nodes, self._warnings)
        for pod in plan.ended:
            del self.objects[_key(pod)]
        if workload.is_job:
            self.further[workload.uid] = workload.further(owned)
            self.retries[workload.uid] = workload.retries()
            self._put("Job", workload.as_job())
        at_once = workload.role.at_once if workload.role else None
        # The number of each pod to make. A folded one stands for all up to the next.
        numbers: Sequence[int] = range(plan.missing)
        if self._fold and _are_alike(workload, spec):
            numbers = sorted(number for number in {0, at_once or 0} if number < plan.missing)
        self._pods_left -= max(len(numbers), 1)  # an empty workload takes time too
        if self._pods_left < 0:
            raise manifest.error(f"workloads make more than the limit of {self._most:,} pods")

        def is_free(suffix: int | str) -> bool:
            known = self.objects.get(("Pod", namespace, f"{workload.name}-{suffix}"))
            return known is None or (known.finished and workload.kind != "Job")

        free = filter(is_free, plan.suffixes)
        for (number, end), suffix in zip(pairwise([*numbers, plan.missing]), free, strict=False):
            metadata = workload.pod_metadata(suffix)
            if end - number > 1:
                self.copies[metadata["uid"]] = end - number
            if at_once is not None:
                self.at_once[metadata["uid"]] = number < at_once
            own = with_label_keys(spec, metadata["labels"])
            if isinstance(suffix, str):
                own = pinned(own, suffix)
            if claims := dict(workload.claims(metadata["name"])):
                own = own | {"volumes": self._volumes_for(claims, own.get("volumes", ()))}
            self._add_pod({"metadata": metadata, "spec": own}, refusal)

    def _volumes_for(self, claims: Mapping[str, Json], others: Sequence[Json]) -> list[Json]:
        volumes = []
        for name, claim in claims.items():
            self._make_claim(claim)
            source = {"claimName": claim["metadata"]["name"]}
            volumes.append({"name": name, "persistentVolumeClaim": source})
        return volumes + [volume for volume in others if volume.get("name") not in claims]

    def _make_claim(self, claim: Json) -> None:
        if (_CLAIM, claim["metadata"]["namespace"], claim["metadata"]["name"]) not in self.objects:
            self._storage.complete_claim(claim)
            if volume := self._storage.provision(claim):
                self._add(_VOLUME, volume)
            self._add(_CLAIM, claim)

    def _admit(self, spec: Json, namespace: str, kind: str = "Pod") -> str | None:
        known = self.objects.get(("Namespace", "", namespace))
        if known and opt_in.applies_in(known) and kind != "DaemonSet":
            spec |= opt_in.pool_fields(spec, self._settings)
        try:
            self._admission.admit(spec, namespace)
        except AdmissionError as refusal:
            return f"The API server would refuse it: {refusal}."
        return None

    def _pass_on_marks(self) -> None:
        """Give each pod what it inherits from its Job, since a check's pods are never observed."""
        jobs = {job.uid: job for job in self._of_kind("Job")}
        for pod in list(self._of_kind("Pod")):
            if pod.controller and (job := jobs.get(pod.controller.uid)):
                self.objects[_key(pod)] = with_job(pod, job)

    def _complete_gangs(self, policies: Mapping[Key, Json]) -> None:
        """Add the classes that PodGroups name, and warn of what gangs ask for in vain."""
        groups = [item for item in self.objects.values() if isinstance(item, PodGroup)]
        for name in {group.spec.priority_class for group in groups}:
            if body := policies.get((PRIORITY_CLASSES.name, "", name)):
                self._put(PRIORITY_CLASSES.name, PRIORITY_CLASSES.decode(msgspec.json.encode(body)))
        stated = [(group.own_name, group.spec) for group in groups]
        stated += dict.fromkeys((p.gang.name, p.gang.spec) for p in self._of_kind("Pod") if p.gang)
        self._warnings += (
            f"gang {name} asks for what podyard does not honour: {'; '.join(spec.ignored)}"
            for name, spec in stated
            if spec.ignored
        )

    def _admit_to_nodes(self) -> None:
        """Turn each new pod that its own node would not run into one that is not placed."""
        nodes = {node.name: node for node in self._of_kind("Node")}
        new = [pod for pod in self._assigned if self.objects.get(_key(pod)) is pod]
        uids = {pod.uid for pod in new}
        running = [p for p in self._of_kind("Pod") if p.occupies_node and p.uid not in uids]
        if lost := [f"{pod.full_name} on {pod.node}" for pod in running if pod.node not in nodes]:
            self._warnings.append(f"pods on unknown nodes were left out: {some(lost)}")
        for pod, reason in kubelet.rejections(nodes, running, new):
            self.refused[pod.uid] = reason
            self.objects[_key(pod)] = replace(pod, node="", scheduler=self._settings.scheduler_name)

    def _add_pod(self, body: Json, refusal: str | None, new: bool = True) -> None:
        pod: Pod = self._decode("Pod", body)
        if refusal and new:
            pod = replace(pod, node="")
        check_time_limit(pod, self._warnings)
        if not pod.created:
            pod = replace(pod, created=self.now)
            self._undated.add(_key(pod))
        if pod.needs_node:
            pod = replace(
                pod, scheduler=self._settings.scheduler_name, devices=imagined(pod.devices)
            )
            for claim in completion.ephemeral_claims(body):
                self._make_claim(claim)
            if refusal:
                self.refused[pod.uid] = refusal
                self.invalid.add(pod.uid)
        elif new and pod.occupies_node:
            self._assigned.append(pod)
        self._put("Pod", pod)

    def _add(self, kind: str, body: Json) -> None:
        if kind in KINDS:
            self._put(kind, self._decode(kind, body))

    def _decode(self, kind: str, body: Json) -> Any:
        self._version += 1
        metadata = body["metadata"]
        uid = metadata.get("uid") or f"{kind}/{metadata.get('namespace', '')}/{metadata['name']}"
        metadata = metadata | {"uid": uid, "resourceVersion": str(self._version)}
        return KINDS[kind].decode(msgspec.json.encode(body | {"metadata": metadata}))

    def _put(self, kind: str, item: Any) -> None:
        self.objects[kind, getattr(item, "namespace", ""), item.name] = item
        for owner in owners_of(item) if isinstance(item, Pod) else ():
            self._owned[owner].append(item)


def _are_alike(workload: Workload, spec: Json) -> bool:
    """Return whether nothing that bears on placement differs between a workload's pods."""
    return not (
        workload.kind == "DaemonSet"
        or spec.get("nodeName")
        or workload.spec.get("volumeClaimTemplates")
        or any("ephemeral" in volume for volume in spec.get("volumes", ()))
        or with_label_keys(spec, {}) is not spec
    )


def _key(pod: Pod) -> Key:
    return "Pod", pod.namespace, pod.name
