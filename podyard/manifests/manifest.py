"""Validates the objects that a user gave us, and sorts out the kinds that we cannot read."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from podyard.documents import Steps, spell
from podyard.errors import BadInput
from podyard.manifests.fields import BadField, Json, checked, dig, is_near, misspelling, objects_in
from podyard.manifests.files import Found, Origin
from podyard.manifests.operators import OPERATORS, trainer
from podyard.manifests.outlines import ANY_KIND, OUTLINES
from podyard.model.decoding import normalized
from podyard.model.kinds import DEVICE_KINDS, PLACEMENT_KINDS, POD_GROUPS, Kind
from podyard.model.planning import PLANS, TRIGGERS
from podyard.text import counted, suggest

Key = tuple[str, str, str]  # kind, namespace, name

_BUILT_IN: tuple[Kind[Any], ...] = (*PLACEMENT_KINDS, *DEVICE_KINDS)
KINDS = {kind.name: kind for kind in _BUILT_IN}
_CUSTOM: tuple[Kind[Any], ...] = (*POD_GROUPS.values(), TRIGGERS, PLANS)
# By name and group, as in PodGroup.scheduling.volcano.sh, since several may share a name.
CUSTOM_KINDS: dict[str, Kind[Any]] = {
    f"{kind.name}.{kind.api_version.partition('/')[0]}": kind for kind in _CUSTOM
}
KINDS |= CUSTOM_KINDS
WORKLOAD_VERSIONS = {
    **dict.fromkeys(("StatefulSet", "DaemonSet", "Deployment", "ReplicaSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    "ReplicationController": "v1",
}
WORKLOAD_KINDS = (*WORKLOAD_VERSIONS, *OPERATORS)


@dataclass(frozen=True)
class Policy:
    """An object that the API server or an operator consults when it handles another."""

    uid: str
    version: int
    body: Json


def _policy_kind(name: str, plural: str, api_version: str) -> Kind[Policy]:
    def decode(json: bytes | msgspec.Raw) -> Policy:
        body = normalized(json) | {"kind": name}
        return Policy(body["metadata"]["uid"], int(body["metadata"]["resourceVersion"]), body)

    return Kind(name, plural, decode, api_version)


ADMISSION_KINDS = (
    _policy_kind("PriorityClass", "priorityclasses", "scheduling.k8s.io/v1"),
    _policy_kind("RuntimeClass", "runtimeclasses", "node.k8s.io/v1"),
    _policy_kind("LimitRange", "limitranges", "v1"),
)
STORAGE_CLASSES = _policy_kind("StorageClass", "storageclasses", "storage.k8s.io/v1")
POLICY_KINDS = (*ADMISSION_KINDS, STORAGE_CLASSES)
# The templates of TrainJobs' pods, which make none by themselves.
RUNTIME_KINDS = tuple(
    _policy_kind(name, f"{name.lower()}s", trainer.API_VERSION) for name in trainer.RUNTIME_OUTLINES
)

_VERSIONS = WORKLOAD_VERSIONS | {
    kind.name: kind.api_version for kind in (*_BUILT_IN, *POLICY_KINDS, *RUNTIME_KINDS)
}
_OUTLINES = (
    OUTLINES | trainer.RUNTIME_OUTLINES | {kind: each.outline for kind, each in OPERATORS.items()}
)
_UNKNOWN_JUDGED = 20  # fields of one object
_CLUSTER_WIDE = re.compile(
    r"Node|Namespace|PersistentVolume|\w+Class|CSINode|CSIDriver|VolumeAttachment"
    r"|ClusterTrainingRuntime|ResourceSlice|DeviceTaintRule"
)
# Kinds that are common beside workloads and have no bearing on them, so need no mention.
_HARMLESS = re.compile(
    r"ConfigMap|Secret|Service(Account)?|(Cluster)?Role(Binding)?|Ingress|NetworkPolicy|Event"
    r"|Endpoints|EndpointSlice|Lease|ControllerRevision|CustomResourceDefinition|PodTemplate"
)
# An unread kind is taken to make pods if it is named like a workload, or has one of these fields.
_WORKLOAD_NAME = re.compile(
    rf"({'|'.join(kind.partition('.')[0] for kind in WORKLOAD_KINDS)}|Pod|Run|Workflow)$"
)
_POD_FIELD = re.compile(
    r"[iI]mage(Name)?$|^(computeResources|podTemplate|(runtime|task|pipeline|workflowTemplate)Ref)$"
)
_QUALIFIED = {*CUSTOM_KINDS, *OPERATORS}


@dataclass(frozen=True)
class Manifest:
    """A well-formed object of a kind that we read, with a name and a UID."""

    body: Json
    origin: Origin
    stored: bool  # it was dumped from a cluster, so controllers and admission have done their work

    @property
    def kind(self) -> str:
        """Return the kind, with its API group if it is a custom one."""
        return _kind_of(self.body)

    @property
    def metadata(self) -> Json:
        """Return the metadata, which may be changed in place."""
        metadata: Json = self.body["metadata"]
        return metadata

    @property
    def spec(self) -> Json:
        """Return the spec, which may be changed in place."""
        spec: Json = self.body.setdefault("spec", {})
        return spec

    @property
    def key(self) -> Key:
        """Return the kind, namespace and name."""
        return self.kind, self.metadata.get("namespace", ""), self.metadata["name"]

    @property
    def owners(self) -> list[Key]:
        """Return the keys of the objects that own it, whose kinds have no group."""
        references = self.metadata.get("ownerReferences", ())
        return [(each.get("kind", ""), self.key[1], each.get("name", "")) for each in references]

    @property
    def title(self) -> str:
        """Return the kind and name, for messages."""
        return f"{self.body['kind']} {self.metadata['name']}"

    def error(self, problem: object, *steps: str | int) -> BadInput:
        """Return an error that names the object, and the line that the steps lead to."""
        return self.origin.inside(*steps).error(f"{self.title}: {problem}")


def manifests_of(found: Iterable[Found], namespace: str, warnings: list[str]) -> list[Manifest]:
    """Return the objects of the kinds that we read, validated. Raises BadInput.

    Of two objects with one name the later stands, as with `kubectl apply`.
    """
    manifests: dict[Key, Manifest] = {}
    generated: Counter[str] = Counter()
    unread: Counter[str] = Counter()
    for body, origin in found:
        if not _is_read(body, origin):
            unread[body["kind"]] += not _is_harmless(body)
            continue
        body = _checked(body, origin, warnings)
        metadata = body.setdefault("metadata", {})
        if not metadata.get("name"):
            if not (prefix := metadata.get("generateName")):
                raise origin.error(f"this {body['kind']} has no metadata.name")
            generated[prefix] += 1
            metadata["name"] = f"{prefix}{generated[prefix]:05}"
        if _CLUSTER_WIDE.fullmatch(body["kind"]):
            metadata.pop("namespace", None)
        else:
            metadata["namespace"] = metadata.get("namespace") or namespace
        manifest = Manifest(body, origin, {"uid", "resourceVersion"} <= metadata.keys())
        known = manifests.get(manifest.key)
        if known and known.body != body:
            warnings.append(f"{manifest.title} is given twice; the last, in {origin.name}, is used")
        manifests[manifest.key] = manifest

    uids: set[str] = set()
    for manifest in manifests.values():  # an object that was copied and renamed keeps its UID
        if not manifest.metadata.get("uid") or manifest.metadata["uid"] in uids:
            manifest.metadata["uid"] = "/".join(manifest.key)
        uids.add(manifest.metadata["uid"])
    if skipped := [counted(number, kind) for kind, number in unread.items() if number]:
        warnings.append(f"skipped kinds that are not simulated: {', '.join(skipped)}")
    return list(manifests.values())


def runtime_kinds_for(bodies: Iterable[Json]) -> tuple[Kind[Policy], ...]:
    """Return the further kinds that must be read from a cluster to judge these objects."""
    return RUNTIME_KINDS if any(body.get("kind") == "TrainJob" for body in bodies) else ()


def passed_over(found: Iterable[Found]) -> list[str]:
    """Return the titles of the objects that would make pods, and whose kinds we cannot read."""
    return [
        _title(body)
        for body, origin in found
        if not (_is_read(body, origin) or _is_harmless(body))
        and (_WORKLOAD_NAME.search(body["kind"]) or any(map(_describes_pods, objects_in(body))))
    ]


def _is_harmless(body: Json) -> bool:
    """Return whether a kind is built in and makes no pods.

    Knative's Service, for one, is neither.
    """
    group = _group(body.get("apiVersion") or "")
    is_built_in = "." not in group or group.endswith(".k8s.io")
    return is_built_in and bool(_HARMLESS.fullmatch(body["kind"]))


def _describes_pods(part: Json) -> bool:
    """Recognize a pod template, or what operators take in place of one."""
    amounts = (dig(part, "resources", name) for name in ("requests", "limits"))
    return (
        isinstance(part.get("containers"), list)
        or any(_POD_FIELD.search(key) for key, value in part.items() if value)
        or {"driver", "executor"} <= part.keys()
        or any(isinstance(each, dict) and each.keys() - {"storage"} for each in amounts)
    )


def _title(body: Json) -> str:
    metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
    name = metadata.get("name") or metadata.get("generateName") or ""
    return f"{body['kind'][:80]} {str(name)[:253]}".strip()


def _is_read(body: Json, origin: Origin) -> bool:
    """Return whether we read the object's kind, and raise BadInput if that looks misspelt.

    A custom resource may share a built-in kind's name, as Volcano's Job does.
    """
    kind, group = body["kind"], _group(body.get("apiVersion") or "")
    if _kind_of(body) in _QUALIFIED:
        return True
    if kind in _VERSIONS:
        return "." not in group or group == _group(_VERSIONS[kind])
    of_group = [name for name in _VERSIONS if "." not in group or group == _group(_VERSIONS[name])]
    of_group += [name.partition(".")[0] for name in OPERATORS if name.partition(".")[2] == group]
    if is_near(kind, of_group) or not kind.isascii():
        word = kind[:80]
        raise origin.inside("kind").error(f"unknown kind {word}{suggest(word, of_group)}")
    return False


def _kind_of(body: Json) -> str:
    qualified = f"{body['kind']}.{_group(body.get('apiVersion') or '')}"
    return qualified if qualified in _QUALIFIED else str(body["kind"])


def _group(api_version: Any) -> str:
    return str(api_version).rpartition("/")[0]


def _checked(body: Json, origin: Origin, warnings: list[str]) -> Json:
    outline = _OUTLINES.get(_kind_of(body), ANY_KIND)
    metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
    title = _title(body)
    unknown: list[Steps] = []
    try:
        clean: Json = checked(body, outline, unknown)
        if "uid" in metadata and "resourceVersion" in metadata:  # a server knows its own fields
            return clean
        for steps in unknown[:_UNKNOWN_JUDGED]:
            if problem := misspelling(steps, outline):
                raise BadField(steps, problem)
            warnings.append(f"{origin.name}: {title}: skipped the unknown field {spell(steps)}")
    except BadField as error:
        raise origin.inside(*error.steps).error(f"{title}: {error}") from None
    return clean
